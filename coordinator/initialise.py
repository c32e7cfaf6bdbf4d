"""Creation of a new coordinator's state directory."""

from coordinator.authority import CertificateAuthority, create_authority
from coordinator.config import CoordinatorConfig, CoordinatorStateDirectory
from coordinator.errors import ConflictError
from coordinator.models import NewToken, TokenRequest, TokenRole
from coordinator.store.store import open_store
from orion_core.base.errors import InputError
from orion_core.base.files import make_private_directory, path_exists

FIRST_ADMIN = TokenRequest(name="admin", role=TokenRole.ADMIN)


def create_coordinator(directory: CoordinatorStateDirectory, config: CoordinatorConfig) -> NewToken:
    """Create the CA, the server certificate and the database. Return the first admin token."""
    if path_exists(directory.config_file):
        raise ConflictError(
            f"{directory.path} already holds a coordinator, and a new certificate authority would "
            "lock out its sites. For a new token, run `orion coordinator token create`."
        )
    try:
        make_private_directory(directory.path)
    except OSError as error:
        raise InputError(f"Cannot create {directory.path}: {error.strerror}.") from error
    with open_store(directory, config) as store:
        if not path_exists(directory.ca_certificate_file):
            create_authority(directory)
        CertificateAuthority(directory, config).refresh_certificates()
        token = store.tokens.create_token(FIRST_ADMIN)
    # The config is written last, so that a failed attempt can be repeated.
    config.save(directory.config_file)
    return token
