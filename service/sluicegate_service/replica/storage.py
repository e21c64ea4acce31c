"""Chooses the store. It never falls back: a fleet on separate files would multiply its quota."""

import platformdirs

from ..config.settings import Settings
from ..errors import SetupError
from ..stores.etcd.store import EtcdStore
from ..stores.sqlite import SqliteStore
from ..stores.store import Store


def open_store(settings: Settings) -> tuple[Store, str]:
    """The store, and a line that says which it is."""
    if endpoints := settings.etcd.endpoints:
        members = ", ".join(str(endpoint.address) for endpoint in endpoints)
        return EtcdStore(settings.etcd), f"using etcd at {members}"
    if "etcd" in settings.model_fields_set:
        raise SetupError("the config has an `etcd` section: set etcd.endpoints or ETCD_ENDPOINTS")
    if settings.data_dir is None and (exposed := settings.exposed_addresses()):
        raise SetupError(
            f"{exposed[0]} is not loopback and no etcd is set: set ETCD_ENDPOINTS, "
            "or give --data-dir if this is to be the only replica"
        )
    folder = settings.data_dir or platformdirs.user_state_path("sluicegate")
    return SqliteStore(folder), f"using the embedded SQLite store in {folder}, for one replica only"
