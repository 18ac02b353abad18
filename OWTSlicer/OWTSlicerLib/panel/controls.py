"""Small things that every section needs."""

import html
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import qt


class Act(Protocol):
    def __call__(self, action: Callable[..., object], *arguments: Any) -> None:
        """Run what a click asks for, and show its error if it has one."""


def button(text: str, slot: Callable[[], object]) -> Any:
    widget = qt.QPushButton(text)
    widget.connect("clicked()", slot)
    return widget


def label(text: str = "", style: str = "") -> Any:
    """Names of files, notes and models come from users, and must stay text."""
    widget = qt.QLabel()
    widget.setTextFormat(qt.Qt.PlainText)
    widget.wordWrap = True
    widget.text = text
    widget.styleSheet = style
    return widget


def banner(colour: str) -> Any:
    """A label for what must not be overlooked, hidden until ``say`` fills it."""
    widget = label("", f"border: 2px solid {colour}; padding: 4px; font-weight: bold")
    widget.hide()
    return widget


def say(widget: Any, text: str) -> None:
    widget.text = text
    widget.setVisible(bool(text))


def printable(text: str) -> str:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="replace").decode()


def number(value: float | None) -> str:
    """With at least two figures, since an adrenal holds about 4 mL."""
    return "" if value is None else f"{value:.0f}" if abs(value) >= 10 else f"{value:.2g}"


def tooltip(text: str) -> str:
    return f"<p>{html.escape(text, quote=False)}</p>"


def offer(widget: Any, obstacle: str, purpose: str) -> None:
    """Enable the widget unless there is an obstacle, and let its tooltip say which."""
    widget.enabled = not obstacle
    widget.toolTip = tooltip(obstacle or purpose)


def row(*widgets: Any, kind: Any = qt.QHBoxLayout) -> Any:
    """The layout has its widget from the start: PythonQt may delete a child that is left without a parent."""
    box = qt.QWidget()
    layout = kind(box)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return box


def column(*widgets: Any) -> Any:
    return row(*widgets, kind=qt.QVBoxLayout)


def grid(*widgets: Any) -> Any:
    """In two equal columns, line by line."""
    box = qt.QWidget()
    layout = qt.QGridLayout(box)
    layout.setContentsMargins(0, 0, 0, 0)
    for number, widget in enumerate(widgets):
        layout.addWidget(widget, number // 2, number % 2, qt.Qt.AlignTop)
    for number in range(2):
        layout.setColumnStretch(number, 1)
    return box


def combo(slot: Callable[[int], object]) -> Any:
    """``slot`` hears the user's choices only."""
    widget = qt.QComboBox()
    widget.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    widget.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
    widget.connect("activated(int)", slot)
    return widget


def fill(widget: Any, texts: list[str], index: int) -> None:
    """Leaves a combo box alone if it is already so, since its list may be open."""
    if [widget.itemText(number) for number in range(widget.count)] != texts:
        widget.clear()
        widget.addItems(texts)
    if widget.currentIndex != index:
        widget.currentIndex = index


def slider(low: int, high: int, slot: Callable[[int], object]) -> Any:
    widget = qt.QSlider()
    widget.setOrientation(qt.Qt.Horizontal)
    widget.setRange(low, high)
    widget.connect("valueChanged(int)", slot)
    return widget


def move(widget: Any, value: int) -> None:
    """Set a slider without calling its slot."""
    widget.blockSignals(True)
    widget.value = value
    widget.blockSignals(False)


def swatch(colour: Sequence[int]) -> Any:
    pixmap = qt.QPixmap(14, 14)
    pixmap.fill(qt.QColor(*colour))
    return qt.QIcon(pixmap)


def table(titles: list[str], slot: Callable[[int], object]) -> Any:
    """A read-only table; ``slot`` hears which row was clicked."""
    widget = qt.QTableWidget()
    widget.horizontalHeader().defaultSectionSize = 40
    widget.columnCount = len(titles)
    widget.setHorizontalHeaderLabels(titles)
    widget.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
    widget.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
    widget.setSelectionMode(qt.QAbstractItemView.SingleSelection)
    widget.verticalHeader().hide()
    widget.horizontalHeader().stretchLastSection = True
    widget.connect("cellClicked(int,int)", lambda number, _: slot(number))
    return widget


def set_rows(widget: Any, rows: Sequence[Sequence[str]]) -> None:
    widget.rowCount = 0
    widget.rowCount = len(rows)
    for number, texts in enumerate(rows):
        set_row(widget, number, texts)
    widget.setVisible(bool(rows))


def set_row(widget: Any, number: int, texts: Sequence[str]) -> None:
    for index, text in enumerate(texts):
        item = qt.QTableWidgetItem(text)
        item.setToolTip(tooltip(text) if text else "")
        widget.setItem(number, index, item)


def fit(widget: Any) -> None:
    """Make a table as tall as its rows: the panel scrolls, so it need not."""
    for index in range(widget.columnCount - 1):
        widget.resizeColumnToContents(index)
        widget.setColumnWidth(index, min(widget.columnWidth(index), 120))
    widget.resizeRowsToContents()
    heights = sum(widget.rowHeight(number) for number in range(widget.rowCount))
    widget.setFixedHeight(heights + widget.horizontalHeader().sizeHint.height() + 20)


class Progress:
    """A bar with Cancel, shown while there is work."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self.text = label()
        self.text.wordWrap = False
        self.bar = qt.QProgressBar()
        self.bar.textVisible = False
        self.cancel = button("Cancel", cancel)
        self.widget = row(self.text, self.bar, self.cancel)
        self.widget.hide()

    def show(self, text: str, done: int = 0, total: int = 0) -> None:
        self.widget.setVisible(bool(text))
        self.text.text = f"{text}: {done} of {total}" if total else f"{text}..."
        self.bar.maximum = total
        self.bar.value = done
