"""Mean average precision of detections, as Pascal VOC defines it."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from oarlock.ops.boxes import overlaps


class DetectionTally:
    """For each class, the number of true objects, and each detection's score and whether it found one."""

    def __init__(self) -> None:
        self.objects: Counter[int] = Counter()
        self.detections: defaultdict[int, list[tuple[float, bool]]] = defaultdict(list)

    def add_image(
        self, found: np.ndarray, labels: np.ndarray, boxes: np.ndarray, is_ignored: np.ndarray, threshold: float
    ) -> None:
        """Match rows of `[class, score, *box]`, best first, to true boxes. All lie in the unit square."""
        self.objects.update(labels[~is_ignored].tolist())
        taken: set[int] = set()
        for label, score, *box in found[np.argsort(-found[:, 1], kind="stable")]:
            overlap = np.append(overlaps(np.clip(box, 0, 1), boxes, 0) * (labels == label), 0)
            best = int(overlap.argmax())
            if overlap[best] <= threshold:
                self.detections[int(label)].append((score, False))
            elif not is_ignored[best]:
                self.detections[int(label)].append((score, best not in taken))
                taken.add(best)

    def add(self, other: DetectionTally) -> None:
        self.objects += other.objects
        for label, detections in other.detections.items():
            self.detections[label] += detections

    def mean_average_precision(self, background: int, eleven_points: bool) -> float:
        """Average over the classes that have true objects."""
        areas = []
        for label in self.objects.keys() - {background}:
            ranked = sorted(self.detections[label], key=lambda detection: -detection[0])
            hits = np.cumsum([is_hit for _, is_hit in ranked])
            precision, recall = hits / np.arange(1, len(hits) + 1), hits / self.objects[label]
            if eleven_points:
                areas.append(np.mean([precision[recall >= level / 10].max(initial=0) for level in range(11)]))
            else:
                areas.append(precision @ np.diff(recall, prepend=0))
        return float(np.mean(areas)) if areas else 0.0
