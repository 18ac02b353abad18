"""Make a step go wrong."""


def fail_once(monkeypatch, module, name, error):
    """The next call of ``module.name`` raises ``error``, and later ones work."""
    real = getattr(module, name)

    def fail(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        raise error

    monkeypatch.setattr(module, name, fail)
