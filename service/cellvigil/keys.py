"""A folder of keys: CURVE pairs for the daemon and for its clients, and the token for HTTP."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

import zmq
import zmq.auth

from cellvigil.errors import CellvigilError

DAEMON_SECRET = "daemon.key_secret"


@dataclass(frozen=True)
class Keys:
    folder: Path

    @classmethod
    def at(cls, folder: str | os.PathLike[str] | None) -> "Keys | None":
        folder = folder or os.environ.get("CELLVIGIL_KEYS")
        return cls(Path(folder).expanduser()) if folder else None

    def create(self) -> None:
        if self.folder.exists() and any(self.folder.iterdir()):
            raise CellvigilError(f"{self.folder} is not empty, and keys are never replaced. Give a new folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        for name in ("daemon", "client"):
            zmq.auth.create_certificates(self.folder, name)
        (self.folder / "token").write_text(secrets.token_urlsafe(32), encoding="ascii")
        for path in self.folder.iterdir():
            path.chmod(0o600)

    @property
    def token(self) -> str:
        try:
            if token := (self.folder / "token").read_text(encoding="utf-8-sig").strip():
                return token
            raise ValueError("it is empty")
        except (OSError, ValueError) as error:
            raise self._unusable("token", error) from error

    def arm_daemon(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_publickey, socket.curve_secretkey = self._pair(DAEMON_SECRET)
        socket.curve_server = True

    def arm_client(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_publickey, socket.curve_secretkey = self._pair("client.key_secret")
        socket.curve_serverkey = self.public("daemon")

    def public(self, name: str) -> bytes:
        return self._pair(f"{name}.key")[0]

    def _pair(self, name: str) -> tuple[bytes, bytes]:
        try:
            public, secret = zmq.auth.load_certificate(self.folder / name)
            if len(public) != 40 or (name.endswith("secret") and len(secret or b"") != 40):
                raise ValueError("it is no key")
        except (OSError, ValueError) as error:
            raise self._unusable(name, error) from error
        return public, secret or b""

    def _unusable(self, name: str, error: Exception) -> CellvigilError:
        return CellvigilError(f"Cannot use {self.folder / name} ({error}). Give --keys a folder from `cellvigil keys`.")
