"""Slicer's ``qt`` and ``ctk`` modules, on PyQt5. Where PyQt5 forgives what PythonQt does not, the stand-in raises.

``install`` patches PyQt5's QObject for the whole process, so that widgets which Qt makes itself behave alike.
"""

import inspect
import sys
import types

from PyQt5 import QtCore, QtGui, QtWidgets

_LEFT_OUT = {"QProcess", "QByteArray", "QThread", "QThreadPool", "QRunnable"}
_lookup = QtCore.QObject.__getattribute__
_construct = QtCore.QObject.__init__
slot_errors = []  # exceptions raised inside slots, which Slicer would merely print


class CollapsibleButton(QtWidgets.QGroupBox):
    """ctkCollapsibleButton's ``text`` and ``collapsed``."""

    def __init__(self):
        super().__init__()
        self.setFlat(True)
        object.__setattr__(self, "_state", {"text": "", "collapsed": False})

    def _change(self, **values):
        self._state.update(values)
        collapsed = self._state["collapsed"]
        self.setTitle(("\u25b8 " if collapsed else "\u25be ") + self._state["text"])
        self.setMaximumHeight(20 if collapsed else QtWidgets.QWIDGETSIZE_MAX)

    text = QtCore.pyqtProperty(str, lambda self: self._state["text"], lambda self, value: self._change(text=value))
    collapsed = QtCore.pyqtProperty(
        bool, lambda self: self._state["collapsed"], lambda self, value: self._change(collapsed=value)
    )


def _is_property(obj, name):
    return not name.startswith("_") and _lookup(obj, "metaObject")().indexOfProperty(name) >= 0


def _init(self, *args, **kwargs):
    if kwargs:
        raise TypeError("Qt constructors take no keywords in Slicer: set properties afterwards")
    if not type(self).__module__.startswith(("PyQt5.", __name__)):
        raise TypeError("Hold a Qt object in a plain class instead of subclassing it")
    _construct(self, *args)


def _get(self, name):
    """Properties are attributes, not getters."""
    if not _is_property(self, name) or name == "singleShot":  # PythonQt lets QTimer's static function win this name
        return _lookup(self, name)
    try:
        getter = _lookup(self, name)
    except AttributeError:
        return _lookup(self, "property")(name)  # "checked", whose getter is isChecked
    return getter() if callable(getter) else getter


def _set(self, name, value):
    if not _is_property(self, name) or name == "singleShot":
        raise AttributeError(f"{type(self).__name__} has no property {name!r} to assign")
    if not self.setProperty(name, value):
        raise AttributeError(f"{type(self).__name__}.{name} is read-only or refuses {value!r}")


def _connect(self, signature, slot):
    """Connect by C++ signature; the slot gets only as many arguments as it accepts."""
    signature = bytes(QtCore.QMetaObject.normalizedSignature(signature)).decode()
    if self.metaObject().indexOfSignal(signature) < 0:
        raise ValueError(f"{type(self).__name__} has no signal {signature}")
    name, _, arguments = signature[:-1].partition("(")
    kinds = tuple(arguments.split(",")) if arguments else ()
    signal = _lookup(self, name)[kinds] if kinds else _lookup(self, name)
    count = len(kinds)
    if inspect.isfunction(slot) or inspect.ismethod(slot):
        parameters = inspect.signature(slot).parameters.values()
        if not any(p.kind is p.VAR_POSITIONAL for p in parameters):
            count = min(count, sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters))
    signal.connect(lambda *args: slot(*args[:count]))
    return True


def _record(kind, error, trace):
    slot_errors.append(error)
    sys.__excepthook__(kind, error, trace)


class FileDialog:
    """The user's answers. As in PythonQt, each function returns a plain string, which is empty on Cancel."""

    answers = []  # noqa: RUF012

    @staticmethod
    def getExistingDirectory(parent, caption, directory=""):
        return str(FileDialog.answers.pop(0))

    @staticmethod
    def getSaveFileName(parent, caption, directory, pattern):
        return str(FileDialog.answers.pop(0))

    getOpenFileName = getSaveFileName


class Settings:
    """In memory, so that no test touches the user's own settings."""

    values = {}  # noqa: RUF012

    def value(self, key):
        return self.values.get(key)

    def setValue(self, key, value):
        self.values[key] = value


def install():
    qt, ctk = types.ModuleType("qt"), types.ModuleType("ctk")
    for source in (QtCore, QtGui, QtWidgets):
        vars(qt).update({n: v for n, v in vars(source).items() if n[0] == "Q" and n not in _LEFT_OUT})
    qt.QFileDialog, qt.QSettings, ctk.ctkCollapsibleButton = FileDialog, Settings, CollapsibleButton
    qt._application = QtWidgets.QApplication(["Slicer", "-platform", "offscreen"])
    qt._application.setFont(QtGui.QFont("DejaVu Sans", 9))
    QtCore.qInstallMessageHandler(lambda kind, context, text: None if "propagateSizeHints" in text else print(text))
    base = QtCore.QObject
    base.__init__, base.__getattribute__, base.__setattr__, base.connect = _init, _get, _set, _connect
    sys.excepthook = _record  # without a hook, PyQt5 aborts when a slot raises
    sys.modules.update(qt=qt, ctk=ctk)
    return qt
