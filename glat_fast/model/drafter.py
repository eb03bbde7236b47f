"""A one-pass student, as the source of its teacher's drafts."""

import torch
from torch import Tensor

from glat_fast.model.archs import ctc
from glat_fast.model.archs.rounds import Lattice
from glat_fast.model.network import GLAT
from glat_fast.model.packing import PAD, Source, send
from glat_fast.model.pairing import piece_ids


class Drafter:
    """It takes and gives the teacher's ids. A piece that the student lacks is unknown to it."""

    def __init__(self, student: GLAT, teacher: GLAT) -> None:
        assert student.tokenizer is not None and teacher.tokenizer is not None
        self.student, self.shares_encoder = student, student.encoder is teacher.encoder
        ids = piece_ids(student.tokenizer, teacher.tokenizer)
        self._to_student = torch.full((teacher.marker + 1,), student.tokenizer.unknown_id)
        self._to_student[ids] = torch.arange(len(ids))
        self._to_teacher = ids.to(teacher.embedding.device)
        self.lm = None if student.ranking is None else student.ranking.lm.renumbered(ids)

    def own_ids(self, ids: Tensor) -> Tensor:
        """From padded ids on the CPU. An encoder of its own reads only as much as it takes."""
        ids = ids if self.shares_encoder else ids[:, : self.student.config.max_source]
        return self._to_student[ids.clamp(min=0)].masked_fill_(ids < 0, PAD)

    def read(self, ids: Tensor, source: Source) -> Source:
        """The student's view of `ids`, which the teacher has encoded as `source`."""
        student, own = self.student, self.own_ids(ids)
        if not self.shares_encoder:
            return student.encode(own)
        padded = own.new_full(source.ids.shape, PAD)
        padded[:, source.prefix : -1] = own
        memories = student.decoder.memories(source.encoded)
        return source._replace(ids=send(padded, source.ids.device), memories=memories)

    def frames(self, source: Source) -> Lattice:
        """In the student's ids. A source too long for it gets fewer frames for each token."""
        student, config = self.student, self.student.config
        rows = student.packing(config.positions(source.lengths).clamp(max=config.max_positions))
        hidden = student.decode(student.copier(source, rows), rows, source)
        log_probs, ids = student.leaders(hidden, rows, source, ctc.LEADERS)
        return Lattice(rows.pad(log_probs), rows.pad(ids), rows.lengths)

    def for_teacher(self, frames: Lattice) -> Lattice:
        return frames._replace(ids=self._to_teacher[frames.ids])
