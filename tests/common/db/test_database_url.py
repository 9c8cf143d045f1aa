"""A slip in `[database] connection` is named, with no traceback and no part of the password."""

import contextlib
import os
import socket

import pytest

from roost.common.db.connecting import SILENCE_S
from roost.common.db.engine import Database
from roost.common.errors import InvalidInput, Unavailable


@pytest.mark.parametrize("password", ["hidden@secret", "hidden@secret/more", "hidden@secret?more"])
@pytest.mark.parametrize("scheme", ["postgresql", "mariadb"])
def test_the_tail_of_a_password_is_not_taken_for_the_host(scheme, password):
    with pytest.raises(InvalidInput, match="write %40 for each @") as refusal:
        Database(f"{scheme}://roost:{password}@127.0.0.1/roost")
    assert "secret" not in refusal.value.message


def test_a_user_may_have_an_at_sign_and_a_password_an_encoded_one():
    url = Database("postgresql://roost@site:a%40b@127.0.0.1/roost").engine.url
    assert (url.username, url.password, url.host) == ("roost@site", "a@b", "127.0.0.1")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mariadb://u:secret@/r?unix_socket={}/none&sslmode=require", "sslmode"),
        ("mariadb://u:secret@/r?unix_socket={}/none&read_timeout=soon", "soon"),
        ("mariadb://u:secret@/r?unix_socket={}/none&charset=unheard", "driver refuses"),
        ("postgresql://u:secret@/r?host={}&ssl_ca=ca.pem", "ssl_ca"),
        ("postgresql://u:secret@/r?host={}&port=high", "high"),
        ("postgresql+one+two://u:secret@/r?host={}", "driver refuses"),
        ("sqlite://u:secret@{}/roost.sqlite", "SQLite URL"),
    ],
)
def test_what_the_driver_refuses_is_bad_input(tmp_path, url, cause):
    with pytest.raises(InvalidInput, match=rf"\[database\] connection.*{cause}") as refusal:
        Database(url.format(tmp_path)).check()
    assert "secret" not in refusal.value.message


def test_a_missing_certificate_is_an_outage_that_says_so(tmp_path):
    with pytest.raises(Unavailable, match=r"cannot read a file that \[database\] connection names"):
        Database(f"mariadb://u@/r?unix_socket={tmp_path}/none&ssl_ca={tmp_path}/ca.pem").check()


def test_a_silent_mariadb_is_given_up_as_soon_as_the_url_says(mariadb):
    with contextlib.closing(Database(f"{mariadb.new_url()}?read_timeout=1")) as database:
        with pytest.raises(Unavailable, match="timed out"), database.reading() as connection:
            connection.exec_driver_sql("SELECT SLEEP(30)")
        database.check()


def test_the_kernel_gives_up_a_silent_postgresql(postgresql):
    with (
        contextlib.closing(Database(postgresql.new_url())) as database,
        database.reading() as connection,
        socket.socket(fileno=os.dup(connection.connection.fileno())) as link,
    ):
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 1000 * SILENCE_S
        assert link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < SILENCE_S


def test_the_parameters_of_placements_url_can_be_kept():
    url = Database(
        "mysql+pymysql://u:p@127.0.0.1/roost?charset=utf8&plugin=dbcounter&ssl_verify_cert=true&ssl_ca=/ca"
    ).engine.url
    assert url.query == {"charset": "utf8mb4", "ssl_ca": "/ca", "ssl_check_hostname": "false"}
