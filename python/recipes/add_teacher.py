"""Adds a teacher, in int8, to the folder of a student that has none. The student's files stay.

python python/recipes/add_teacher.py google-t5/t5-small glat_fast/bundled
"""

from pathlib import Path

import typer

from glat_fast.store import folder, loading, owner, pairing


def main(teacher: str, student: Path) -> None:
    alone = folder.read(student, with_teacher=False)
    given = loading.read(teacher)
    owner.save(student, pairing.paired(alone, (given.teacher or given).rounded()))


if __name__ == "__main__":
    typer.run(main)
