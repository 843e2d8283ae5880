"""`bayescheck evidence`: the evidence of each variant, and nothing else."""

from pathlib import Path

from bayescheck.core.errors import NoEvidence
from bayescheck.core.evidence_record import Evidence
from bayescheck.inference.evidence import evidence
from bayescheck.studies.model_file import WHERE_OPTIONS_GO
from bayescheck.studies.observations import naming_impossible_data
from bayescheck.studies.plan import Study, require_one_variant


def evidences(
    study: Study, *, method: str | None, draws_from: Path | None, seed: int | None
) -> dict[str, Evidence]:
    require_one_variant([study], draws_from)
    options = study.file.options("EVIDENCE")
    if method:
        options["method"] = method
    found = {}
    for variant in study.variants:
        model = variant.model()
        own_seed = None if seed is None else variant.seed(seed)
        try:
            with naming_impossible_data(model), study.file.blamed():
                found[variant.name] = evidence(model, draws_from, random_seed=own_seed, **options)
        except NoEvidence as refusal:
            raise NoEvidence(f"{refusal} {WHERE_OPTIONS_GO}") from refusal
    return found
