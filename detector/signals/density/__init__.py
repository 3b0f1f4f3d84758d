"""The density rule, ρ < MinPts. A profile says what goes into it."""

from detector.config.detection import DetectionSettings
from detector.signals.density.default import DefaultProfile
from detector.signals.density.paper import PaperProfile
from detector.signals.density.profile import Profile


def profile_for(detection: DetectionSettings) -> Profile:
    return (PaperProfile if detection.profile == "paper" else DefaultProfile)(detection)
