"""The certificate authorities that Arno's own HTTP clients trust."""

import os
import ssl
from functools import cache

import certifi

# Debian, Red Hat and SUSE keep their authorities here. A Python from conda would look only in its own folder.
SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


@cache
def authorities() -> ssl.SSLContext:
    """Return a TLS context that trusts the public authorities, those of `SSL_CERT_FILE`, and the system's.

    A campus installs its own authority among the system's.
    """
    context = ssl.create_default_context()
    for bundle in filter(os.path.isfile, (certifi.where(), *SYSTEM_BUNDLES)):
        context.load_verify_locations(bundle)
    return context


def is_untrusted(error: BaseException | None) -> bool:
    """Tell whether a request failed over the server's certificate, which trying again will not mend."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return bool(error)
