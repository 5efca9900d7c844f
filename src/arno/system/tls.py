"""The certificate authorities that Arno's own HTTP clients trust."""

import os
import ssl
from functools import cache

import certifi

# Of Debian, Red Hat and SUSE. A Python from conda looks only in its own folder.
SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


@cache
def authorities() -> ssl.SSLContext:
    """The system's, where a campus installs its own, with the public ones and those of `SSL_CERT_FILE`."""
    context = ssl.create_default_context()
    for bundle in filter(os.path.isfile, (certifi.where(), *SYSTEM_BUNDLES)):
        context.load_verify_locations(bundle)
    return context


def is_untrusted(error: BaseException | None) -> bool:
    """Whether a request failed over the server's certificate, which trying again will not mend."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return bool(error)
