//! The agent's processes and sandbox, against the real kernel, in every way that an agent can be run.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use gatehouse::agent::account::Account;
use gatehouse::agent::process::{self, Launch, Process};
use gatehouse::agent::sandbox::{self, Means};
use gatehouse::policy::Confinement;
use gatehouse::ssh::channel::Ending;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::io::AsyncReadExt;

/// Defines a test that runs in every mode that this account can set up.
macro_rules! in_every_mode {
    ($(async fn $name:ident($host:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            let name = concat!(module_path!(), "::", stringify!($name));
            super::run_in_every_mode(name, async |$host: &super::Host| $body);
        }
    )*};
}

mod hiding;
mod limits;
mod processes;

const MODE: &str = "GATEHOUSE_TEST_MODE";
const NOBODY: u32 = 65534;

/// Each mode takes a process of its own, since an agent finds out only once what its kernel allows.
fn run_in_every_mode(test: &str, body: impl AsyncFn(&Host)) {
    if let Ok(mode) = std::env::var(MODE) {
        if mode.ends_with("without namespaces") {
            forbid_namespaces();
        }
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
        return runtime.block_on(async { body(&Host::new(&mode).await).await });
    }
    let mut modes = vec!["own", "own without namespaces"];
    if is_root() {
        modes.extend(["dropping", "dropping without namespaces", "nobody", "nobody without namespaces"]);
    }
    for mode in modes {
        let mut command = std::process::Command::new("/proc/self/exe");
        command.args(["--exact", test.split_once("::").unwrap().1]).env(MODE, mode).current_dir("/");
        if mode.starts_with("nobody") {
            command.uid(NOBODY).gid(NOBODY);
        }
        let output = command.output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("1 passed"), "in mode {mode:?}:\n{text}{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// As a container's default filter does.
fn forbid_namespaces() {
    let (rules, refusal) = ([(libc::SYS_unshare, vec![])].into(), SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// An account whose home is a new temporary folder.
struct Host {
    account: Account,
    has_namespaces: bool,
    folder: tempfile::TempDir,
}

impl Host {
    async fn new(mode: &str) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        let account = if mode.starts_with("dropping") { Account::lookup("nobody") } else { Account::current() };
        let account = Account { home: folder.path().join("home"), ..account.unwrap() };
        let has_namespaces = sandbox::probe().unwrap() == Means::Namespaces;
        assert!(!(has_namespaces && mode.ends_with("without namespaces")));
        let host = Self { account, has_namespaces, folder };
        host.make("mkdir $HOME").await;
        host
    }

    fn path(&self, in_home: &str) -> PathBuf {
        self.account.home.join(in_home).components().collect()
    }

    fn paths(&self, in_home: &[&str]) -> Vec<String> {
        in_home.iter().map(|path| self.path(path).to_str().unwrap().to_owned()).collect()
    }

    fn launch(&self, confinement: &Confinement, argv: &[&str]) -> Launch {
        Launch {
            account: self.account.clone(),
            argv: argv.iter().map(|word| word.to_string()).collect(),
            login: false,
            env: BTreeMap::new(),
            terminal: None,
            confinement: confinement.clone(),
        }
    }

    async fn start(&self, confinement: &Confinement, script: &str) -> Process {
        process::start(self.launch(confinement, &["bash", "-c", script])).await.unwrap()
    }

    /// Sets files up, unconfined.
    async fn make(&self, script: &str) {
        self.works(&Confinement::default(), script).await;
    }

    async fn works(&self, confinement: &Confinement, script: &str) -> String {
        let (ending, output) = finish(self.start(confinement, &format!("set -eo pipefail; {script}")).await).await;
        assert_eq!(ending, Ending::Status(0), "{script}: {output}");
        output
    }

    /// The script must fail, and not for want of a program.
    async fn fails(&self, confinement: &Confinement, script: &str) -> String {
        let (ending, output) = finish(self.start(confinement, script).await).await;
        assert!(!matches!(ending, Ending::Status(0 | 127)), "{script}: {ending:?}: {output}");
        output
    }
}

/// How a process ended, and its output followed by its errors.
async fn finish(process: Process) -> (Ending, String) {
    let Process { stdin, mut stdout, stderr, exit, .. } = process;
    drop(stdin);
    let (mut output, mut errors) = (String::new(), String::new());
    let mut stderr = stderr.unwrap_or(Box::new(tokio::io::empty()));
    tokio::try_join!(stdout.read_to_string(&mut output), stderr.read_to_string(&mut errors)).unwrap();
    (exit.wait().await, output + &errors)
}
