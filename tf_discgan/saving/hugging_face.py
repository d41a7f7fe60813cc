"""Downloads models from Hugging Face, and uploads them with a card."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tf_discgan.backend.keras_compat import flatten_layers
from tf_discgan.data.arrays import is_image
from tf_discgan.models.base import UPLOADERS, GenerativeModel
from tf_discgan.models.previews import create_sample_grid
from tf_discgan.saving.modules import ModuleGenerator
from tf_discgan.utils.files import read_json
from tf_discgan.utils.markdown import escape_markdown

PREFIX, MODEL_FILENAME = "hf://", "model.keras"
_CARD = """---
library_name: keras
tags: [tf-discgan, gan]
---

# {title}

{grid}{description}

| | |
|---|---|
{rows}
Load it with the tf-discgan package. Loading runs no code from this repository.

```python
import tf_discgan as dg

model = dg.load_model({source})
examples = model.sample(16, seed=0)
```
"""


@contextlib.contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    """Replaces the client's errors, which span many lines and do not all derive from OSError."""
    from huggingface_hub import errors

    causes = {
        errors.HFValidationError: "the name must have the form owner/name",
        errors.LocalTokenNotFoundError: "no access token is set. Run `hf auth login`",
        errors.RevisionNotFoundError: "the revision does not exist",
        errors.RemoteEntryNotFoundError: f"the repository has no {MODEL_FILENAME}",
        errors.RepositoryNotFoundError: "the repository does not exist, or it is private and "
        "needs `hf auth login`",
    }
    try:
        yield
    except Exception as error:
        cause = f"the transfer failed ({type(error).__name__}). Check the connection, and retry"
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            cause = "the access token is invalid or lacks permission. Run `hf auth login`"
        cause = next((text for kind, text in causes.items() if isinstance(error, kind)), cause)
        raise OSError(f"Could not {action}: {cause}.") from error


def download_model(source: str) -> Path:
    """Downloads only the .keras file of "hf://owner/name[@revision]"."""
    from huggingface_hub import hf_hub_download

    repository, _, revision = source.removeprefix(PREFIX).partition("@")
    with _translate_errors(f"download {source}"):
        return Path(hf_hub_download(repository, MODEL_FILENAME, revision=revision or None))


def _save_without_paths(model: GenerativeModel, path: Path) -> None:
    """A member's label may be its local path."""
    members = [(layer, layer.label) for layer in flatten_layers(model) if hasattr(layer, "label")]
    try:
        for index, (member, _) in enumerate(members):
            member.label = f"member {index}"
        model.save(path)
    finally:
        for member, label in members:
            member.label = label


def _describe_run(model_path: Path | None) -> dict[str, object]:
    """Reads the card's fields from the model's run directory. Its files contain no paths."""
    if model_path is None or not (model_path.parent / "run.json").is_file():
        return {}
    settings = read_json(
        model_path.parent / "run.json", "Restore it, or publish a copy of the model."
    )
    omitted_names = ("format_version", "overridden", "classes", "image_shape")
    fields: dict[str, object] = {"Data": settings.pop("data").split(" with ")[0]}
    fields["Settings"] = ", ".join(f"{x} {settings[x]}" for x in settings if x not in omitted_names)
    history_path = model_path.parent / "history.json"
    rows = read_json(history_path, "Delete it.") if history_path.exists() else []
    if scored_rows := [row for row in rows if "fid" in row]:
        names = [
            name for name in ("step", "fid", "kid", "copy_fraction") if name in scored_rows[-1]
        ]
        text = ", ".join(f"{name} {scored_rows[-1][name]:.6g}" for name in names)
        fields["Scores"] = (
            f"The last monitoring scores of its run, which are not Inception's: {text}"
        )
    return fields


def _format_card(
    model: GenerativeModel, repository: str, description: str, details: Mapping[str, object]
) -> str:
    objective = getattr(model, "objective", "")
    fields = {
        "Model": type(model).__name__,
        "Example shape": " x ".join(map(str, model.example_shape)),
        "Classes": ", ".join(model.class_names),
        "Training steps": getattr(model, "steps_taken", None),
        "Objective": objective if isinstance(objective, str) else type(objective).__name__,
        "Batch size": getattr(model, "batch_size", None),
        "Trained against": ", ".join(model.training_networks),
        "Scores": "Not measured",
        **details,
    }
    rows = "".join(
        f"| {escape_markdown(name)} | {escape_markdown(value)} |\n"
        for name, value in fields.items()
        if value
    )
    return _CARD.format(
        title=escape_markdown(repository),
        grid="![The samples of seed 0](samples.png)\n\n" * is_image(model.example_shape),
        description=escape_markdown(description),
        rows=rows,
        source=json.dumps(PREFIX + repository),
    )


def upload_model(
    model: GenerativeModel,
    repository: str,
    private: bool,
    description: str,
    scores: Mapping[str, object] | None,
    include_stored_samples: bool,
) -> str:
    """`GenerativeModel.push_to_hub` documents the arguments."""
    from huggingface_hub import CommitOperationAdd, HfApi

    sublayers = flatten_layers(model)
    if any(isinstance(layer, ModuleGenerator) for layer in sublayers):
        raise ValueError(
            "The model contains a SavedModel, which is a program, and hf:// never runs one. "
            "Publish the .keras file or the run that it was exported from."
        )
    if not include_stored_samples and any(getattr(x, "has_stored_samples", 0) for x in sublayers):
        raise ValueError(
            "The mixture contains stored images, which would be uploaded. To allow that, pass "
            "`include_stored_samples=True`, or --include-stored-samples on the command line."
        )
    details = _describe_run(model.source_path)
    if scores:
        details["Scores"] = ", ".join(f"{name} {value}" for name, value in scores.items())
    api, action = HfApi(token=True), f"publish {repository}"
    with tempfile.TemporaryDirectory() as directory:
        _save_without_paths(model, Path(directory, MODEL_FILENAME))
        if is_image(model.example_shape):
            create_sample_grid(model).save(Path(directory, "samples.png"))
        with _translate_errors(action):
            url = api.create_repo(repository.removeprefix(PREFIX), private=private, exist_ok=True)
        card = _format_card(model, url.repo_id, description, details)
        Path(directory, "README.md").write_text(card, encoding="utf-8")
        with _translate_errors(action):
            additions = [CommitOperationAdd(x.name, x) for x in sorted(Path(directory).iterdir())]
            api.create_commit(url.repo_id, additions, commit_message="Upload model")
    return str(url)


UPLOADERS["hugging_face"] = upload_model
