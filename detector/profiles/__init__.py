"""Profiles: what goes into the rule ρ < MinPts."""

from detector.config.detection import DetectionSettings
from detector.profiles.base import Profile
from detector.profiles.default import DefaultProfile
from detector.profiles.paper import PaperProfile


def profile_for(detection: DetectionSettings) -> Profile:
    return (PaperProfile if detection.profile == "paper" else DefaultProfile)(detection)
