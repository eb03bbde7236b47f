"""Chooses what runs a teacher: our network where it can, and else `transformers`."""

from dataclasses import replace

from glat_fast.errors import UserError
from glat_fast.model import loading
from glat_fast.model.archs import named
from glat_fast.model.pretrained.files import Unsupported
from glat_fast.model.search import Search
from glat_fast.translation.hub import HubPlan
from glat_fast.translation.plan import Plan


def plan_for(plan: Plan) -> Plan | HubPlan:
    """With its architecture's own beam, unless the search is given or is drafted."""
    name, search = str(plan.model), plan.search
    drafted = plan.drafter is not None or replace(search, beam=None) != Search()
    try:
        config = loading.read(name, with_teacher=False).config
    except Unsupported:
        config = None
    usual = (named("at") if config is None else config.architecture).teacher_search
    search = search if drafted else replace(usual, beam=search.beam or usual.beam)
    overflows = config is not None and plan.precision == "fp16" and not config.form.fits_fp16
    if config is not None and not (overflows and loading.own_folder(name) is None):
        return replace(plan, search=search)
    if drafted:
        raise UserError(f"{name} runs in transformers, which takes no drafts and has no one pass")
    return HubPlan(
        name=name,
        prefix=plan.prefix,
        precision=plan.precision,
        batch_tokens=plan.batch_tokens,
        beam=search.width,
        handling=plan.handling,
    )
