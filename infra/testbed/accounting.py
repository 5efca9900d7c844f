"""Slurm's accounting gives the testbed its accounts, and the QOS whose limits a real cluster would have."""

from typing import TYPE_CHECKING

from .users import MEMBERS

if TYPE_CHECKING:
    from .campus import Campus

TESTER = "arno-tester"  # This is an ordinary user, whose shell is tcsh.
QOS = {
    "limited": ["MaxSubmitJobsPerUser=4", "MaxJobsPerUser=2", "MaxWall=120"],
    "denying": ["MaxWall=30", "Flags=DenyOnLimit"],
    "large": ["MinTRESPerJob=cpu=16"],
    "narrow": ["MaxTRESPerUser=cpu=2", "MaxTRESPerNode=mem=20G"],
}


def start(campus: "Campus", settings: list[str]) -> None:
    """Start MariaDB and slurmdbd, and add the accounts, the users and the QOS if they are not there yet.

    `settings` are the lines of configuration that slurmdbd shares with Slurm's other daemons.
    """
    folder = campus.folder / "slurm"
    daemons = campus.daemons
    # A MariaDB that starts deletes the temporary tables in its folder, even those of another testbed's server.
    (folder / "database-tmp").mkdir(exist_ok=True)
    data = [f"--datadir={folder}/database", f"--tmpdir={folder}/database-tmp"]
    data += ["--user=root", "--innodb-log-file-size=16M"]
    client = ["mariadb", "--no-defaults", f"--socket={folder}/database.sock", "--execute"]
    if not (folder / "database").exists():
        campus.run("mariadb-install-db", "--no-defaults", *data, "--skip-test-db")
    place = [f"--socket={folder}/database.sock", "--bind-address=127.0.0.1", "--port=13306"]
    daemons.start(
        "mariadb", ["mariadbd", "--no-defaults", *data, *place, "--innodb-flush-log-at-trx-commit=0"], campus.env()
    )
    grant = "create user if not exists slurm@localhost identified by 'testbed'; grant all on *.* to slurm@localhost"
    daemons.wait_until("mariadb", lambda: campus.run(*client, grant) == "")

    own = ["DbdHost=localhost", "DbdAddr=127.0.0.1", "DbdPort=16819", "SlurmUser=root", f"PidFile={folder}/dbd.pid"]
    own += ["StorageType=accounting_storage/mysql", "StorageHost=127.0.0.1", "StoragePort=13306"]
    own += ["StorageUser=slurm", "StoragePass=testbed", "MessageTimeout=60"]
    campus.write("slurm/slurmdbd.conf", "\n".join([*settings, *own, ""]))
    daemons.start("slurmdbd", ["slurmdbd", "-D"], campus.env())
    daemons.wait_until("slurmdbd", lambda: campus.run("sacctmgr", "--noheader", "show", "qos"))

    if TESTER not in campus.run("sacctmgr", "--noheader", "--parsable2", "show", "user"):
        everything = f"qos=normal,{','.join(QOS)}"
        for words in (
            ["add", "cluster", "testbed"],
            *(["add", "qos", name, *limits] for name, limits in QOS.items()),
            ["add", "account", "lab,guests"],
            ["add", "user", "root", "account=lab", everything],
            ["modify", "user", "root", "set", everything],
            ["add", "user", ",".join(MEMBERS), "account=lab", everything],
            ["add", "user", TESTER, "account=lab", "qos=limited", "defaultqos=limited"],
        ):
            campus.run("sacctmgr", "--immediate", "--quiet", *words)
