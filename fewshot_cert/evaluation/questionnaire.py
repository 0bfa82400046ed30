"""What a protocol asks about each query image."""

from collections import defaultdict
from typing import NamedTuple

from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.evaluation.enrolment import Heads
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.smoothing.adaptive import Question


class Slot(NamedTuple):
    """One query of one episode, under one bound."""

    episode: int
    position: int  # among the episode's slots
    label: str
    question: Question


class Questionnaire:
    def __init__(self, heads: Heads, protocol: Protocol) -> None:
        self._goal = protocol.goal
        plans = {certifier: certifier.plan(self._goal) for certifier in protocol.certifiers}
        self.slots: dict[int, list[Slot]] = defaultdict(list)  # of each image
        for number, (episode, head) in heads.items():
            asked = (
                (int(image), label, Question(head, certifier, self._goal, plan, expected=label))
                for label, images in zip(episode.labels, episode.query, strict=True)
                for image in images
                for certifier, plan in plans.items()
            )
            for position, (image, label, question) in enumerate(asked):
                self.slots[image].append(Slot(number, position, label, question))

    def questions(self, image: int) -> list[Question]:
        return [slot.question for slot in self.slots.get(image, ())]

    def key(self, image: int, draws_key: str) -> str:
        """A digest of all that the answers about this image depend on."""
        asked = [(q.head.fingerprint, q.certifier.bound, q.expected) for q in self.questions(image)]
        return fingerprint([draws_key, self._goal, asked])
