"""Chooses what runs a teacher: our network where it can, and else `transformers`."""

from dataclasses import replace

from glat_fast.documents.handling import Handling
from glat_fast.model import loading
from glat_fast.model.archs import named
from glat_fast.model.pretrained.files import Unsupported
from glat_fast.translation.hub import HubPlan
from glat_fast.translation.plan import Plan


def plan_for(
    name: str,
    prefix: str | None,
    beam: int | None,
    precision: str | None,
    batch_tokens: int | None,
    handling: Handling,
) -> Plan | HubPlan:
    try:
        config = loading.read(name).config
    except Unsupported:
        config = None
    search = (named("at") if config is None else config.architecture).teacher_search
    search = replace(search, beam=beam or search.beam)
    overflows = config is not None and precision == "fp16" and not config.form.fits_fp16
    if config is None or (overflows and loading.own_folder(name) is None):
        return HubPlan(
            name=name,
            prefix=prefix,
            precision=precision,
            batch_tokens=batch_tokens,
            beam=search.width,
            handling=handling,
        )
    return Plan(
        model=name,
        prefix=prefix,
        precision=precision,
        batch_tokens=batch_tokens,
        search=search,
        handling=handling,
    )
