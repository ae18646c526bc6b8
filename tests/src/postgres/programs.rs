//! Finding PostgreSQL's programs, and running them when the tests run as root, which they refuse.

use std::{
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use rustix::{fs::statvfs, process::geteuid};
use tempfile::TempDir;

const NOBODY: u32 = 65534;
const MEMORY: &str = "/dev/shm";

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
        let folder = folder_on_disk();
        let arguments = "-D data -U postgres -A trust -E UTF8 --no-locale --no-sync --wal-segsize=4";
        succeed(program("initdb", folder.path()).args(arguments.split(' ')));
        let access = "local all all trust\nhost all,replication postgres 127.0.0.1/32 trust\n\
                      host all all 127.0.0.1/32 scram-sha-256\n";
        fs::write(folder.path().join("data/pg_hba.conf"), access).unwrap();
        fs::rename(folder.path().join("data"), &template).unwrap();
    }
    template
});

/// Puts a new database cluster in the folder's `data`.
pub(super) fn copy_template_to(folder: TempDir) -> TempDir {
    succeed(Command::new("cp").arg("-a").arg(&*TEMPLATE).arg(folder.path().join("data")));
    folder
}

/// An empty folder in which the programs may write. It is in memory where there is room, since a
/// server that recovers from a crash syncs a thousand files.
pub(super) fn folder() -> TempDir {
    let has_room = statvfs(MEMORY).is_ok_and(|space| space.f_bavail * space.f_frsize > 4 << 30);
    if has_room { folder_in(MEMORY) } else { folder_on_disk() }
}

pub(super) fn folder_on_disk() -> TempDir {
    folder_in(std::env::temp_dir())
}

fn folder_in(parent: impl AsRef<Path>) -> TempDir {
    let folder = TempDir::new_in(parent).unwrap();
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
