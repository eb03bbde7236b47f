"""Reads what is intact of a run's folder, part by part."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from glat_fast.archs.search import Fusion
from glat_fast.errors import UserError
from glat_fast.store import folder
from glat_fast.store.folder import LANGUAGE_MODEL, TEACHER_SCREEN, WORDS, Described
from glat_fast.store.stored_model import StoredModel


class Found(NamedTuple):
    model: StoredModel | None  # the one that the run trains
    fusion: Fusion | None  # its language model
    partner: StoredModel | None  # its teacher or its drafter


def salvage(path: Path, like: StoredModel, fusion: Fusion | None) -> tuple[Found, UserError | None]:
    """Returns the intact parts, and what is wrong with the folder, if anything.

    `like` and `fusion` are what the run's checkpoint holds. An edited words.txt counts as intact.
    """
    try:
        both = folder.read(path)
    except UserError as error:
        return _parts(path, like, fusion), error
    student = replace(both, teacher=None)
    if both.teacher is not None and like.config.causal:
        return Found(both.teacher, None, student), None
    return Found(student, both.fusion, both.teacher), None


def _parts(path: Path, like: StoredModel, known: Fusion | None) -> Found:
    try:
        described = folder.read_config(path)
    except UserError:  # with no config, only the language model can be read
        ranking = known.settings() if known else {"lm_weight": 0.1, "token_bonus": 0.0}
        described = Described(like.config, [LANGUAGE_MODEL, WORDS], ranking)
        return Found(None, _fusion(path, described, known), None)
    student, teacher, fusion = None, None, _fusion(path, described, known)
    with suppress(UserError):
        student = folder.read_student(path, described)
    for lost in (TEACHER_SCREEN, None) if student or not like.config.causal else ():
        with suppress(UserError):  # the teacher may share the student's frozen weights
            rest = described._replace(extra=[name for name in described.extra if name != lost])
            teacher = folder.with_its_teacher(path, rest, student or like).teacher
    if described.teacher is not None and like.config.causal:
        return Found(teacher, None, student and replace(student, fusion=fusion))
    return Found(student, fusion, teacher)


def _fusion(path: Path, described: Described, known: Fusion | None) -> Fusion | None:
    words = path / WORDS
    has_words = WORDS in described.extra and words.is_file()
    if has_words and "\ufffd" in folder.read_words(words):  # it is no text
        has_words = False
    extra = [name for name in described.extra if name != WORDS or has_words]
    with suppress(UserError):
        fusion = folder.read_fusion(path, described._replace(extra=extra))
        if fusion and known and WORDS in described.extra and not has_words:
            return replace(fusion, words=known.words)
        return fusion
    return None
