//! Finding PostgreSQL's programs, and running them when the tests run as root, which they refuse.

use std::{
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use rustix::process::geteuid;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// `DLOCK_TEST_POSTGRES_BIN`, or else the newest that Debian has installed.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("DLOCK_TEST_POSTGRES_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let versions =
            fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed; see tests/run.sh");
        let programs = versions.map(|version| version.unwrap().path().join("bin"));
        programs.filter(|programs| programs.join("initdb").exists()).max().expect("a server is installed")
    })
});

/// `initdb` takes a second, so all runs share one result of it.
static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let version = blake3::hash(&succeed(program("postgres", Path::new("/")).arg("--version"))).to_hex();
    let template = std::env::temp_dir().join(format!("dlock-postgres-{}-{version:.8}", geteuid().as_raw()));
    let lock = File::create(template.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !template.exists() {
        let folder = folder();
        let arguments = "-D data -U postgres -A trust -E UTF8 --no-locale --no-sync --wal-segsize=4";
        succeed(program("initdb", folder.path()).args(arguments.split(' ')));
        let access = "local all all trust\nhost all,replication postgres 127.0.0.1/32 trust\n\
                      host all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(folder.path().join("data/pg_hba.conf"), access).unwrap();
        fs::rename(folder.path().join("data"), &template).unwrap();
    }
    template
});

/// A folder with a new database cluster in `data`.
pub(super) fn copy_of_template() -> TempDir {
    let folder = folder();
    succeed(Command::new("cp").arg("-a").arg(&*TEMPLATE).arg(folder.path().join("data")));
    folder
}

/// An empty folder in which the programs may write.
pub(super) fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    hand_over(folder.path());
    folder
}

pub(super) fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// One of PostgreSQL's programs, or another by its whole path.
pub(super) fn program(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(PROGRAMS.join(name));
    command.current_dir(folder).env_clear().stdin(Stdio::null());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Gives what the command printed.
pub(super) fn succeed(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
