"""Score-based change detection: one change, several changes, and an online monitor."""

from jprob.change.monitor import MonitorReading, MonitorState, monitor_init, monitor_update
from jprob.change.nuisance import change_test_with_nuisance
from jprob.change.offline import change_test, change_test_from_scores
from jprob.change.result import ChangesResult, ChangeTestResult
from jprob.change.segmentation import find_changes, find_changes_from_scores

__all__ = [
    "ChangeTestResult",
    "ChangesResult",
    "MonitorReading",
    "MonitorState",
    "change_test",
    "change_test_from_scores",
    "change_test_with_nuisance",
    "find_changes",
    "find_changes_from_scores",
    "monitor_init",
    "monitor_update",
]
