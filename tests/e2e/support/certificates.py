"""A self-signed certificate for 127.0.0.1, and for any host names."""

import subprocess


def make_certificate(folder, *hosts):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    subjects = ",DNS:".join(["IP:127.0.0.1", *hosts])
    names = f"-addext subjectAltName={subjects} -out cert.pem -keyout key.pem"
    subprocess.run(f"{command} {names}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
