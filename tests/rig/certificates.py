"""Certificates for servers on loopback."""

import trustme


def issue(folder, *names):
    """Returns the file of a new authority, and one with a certificate for `names` and its key."""
    authority, files = trustme.CA(), (folder / "ca.pem", folder / "server.pem")
    authority.cert_pem.write_to_path(files[0])
    authority.issue_cert(*names or ["127.0.0.1"]).private_key_and_cert_chain_pem.write_to_path(files[1])
    return files
