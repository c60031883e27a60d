from types import SimpleNamespace
from unittest.mock import Mock

from gpulab.core import progress


def test_a_launch_gets_a_bar_only_once_it_has_proved_long(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 1, 4]).__next__))
    monkeypatch.setattr(progress, "progress_bar", make := Mock(return_value=Mock(n=5)))
    with progress.blocks_finished("add", 9) as tell:
        tell(2)
        assert not make.called
        tell(5)
        tell(8)
    assert make.call_args.kwargs["initial"] == 5
    make.return_value.update.assert_called_once_with(3)
    make.return_value.close.assert_called_once()
