"""The agent's state directory, and the stored id of this machine's node."""

import fcntl
import os
import uuid
from pathlib import Path
from typing import IO

from oslo_config import cfg

from roost.common.errors import Conflict, InvalidInput
from roost.common.files.text import read_text


def state_folder(conf: cfg.ConfigOpts) -> Path:
    folder = Path(conf.state_path)
    try:
        folder.mkdir(mode=0o750, parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"[DEFAULT] state_path {folder} cannot be used: {error}") from None
    return folder


def lock_folder(folder: Path, user: str) -> IO[str]:
    """Lock the folder against a second `user` of this kind, until the returned file is closed or the process ends."""
    try:
        guard = (folder / f"{user}.lock").open("w")
    except OSError as error:
        raise Conflict(f"cannot write in {folder}: {error.strerror}") from None
    try:
        fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        guard.close()
        raise Conflict(f"{folder} is in use by another Roost process: give each a folder of its own") from None
    return guard


def node_id(conf: cfg.ConfigOpts) -> str:
    """This machine's node UUID, generated once. It has its own file, so that it survives the loss of the journal."""
    path = state_folder(conf) / "node_id"
    if not path.exists():
        draft = path.with_suffix(".new")
        with draft.open("w") as file:
            file.write(f"{uuid.uuid4()}\n")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
    try:
        return str(uuid.UUID(read_text(path).strip()))
    except ValueError:
        raise InvalidInput(f"{path} does not hold a UUID: write the id from `roost node show` there") from None
