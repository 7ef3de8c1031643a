//! Grants and the settings of tools hold for transfers too.

use super::*;

const PLAYBOOK: &str = r#"
- hosts: all
  gather_facts: false
  vars: { ansible_python_interpreter: /usr/bin/python3 }
  tasks:
    - copy: { content: "for {{ inventory_hostname }}", dest: "~/{{ inventory_hostname }}.txt" }
"#;

#[test]
fn one_timed_grant_lets_a_whole_ansible_run_through() {
    let rig = Rig::new();
    let mut ansible = std::process::Command::new("ansible-playbook");
    ansible
        .args(["-i", "web1,db1"])
        .arg(rig.write("playbook.yml", PLAYBOOK))
        .env("HOME", rig.path(""))
        .env("LC_ALL", "C.UTF-8");
    let run = ansible.env("ANSIBLE_SSH_ARGS", format!("-F {}", rig.ssh_config("claude").display())).feed("");
    let first = until("a held request", || rig.listed("alice", "queue").pop());
    rig.coded("alice", &format!("approve {} --for 10m --hosts web1,db1", first["id"])).ok();
    run.finish().ok();
    for host in HOSTS {
        assert_eq!(rig.machine.read(&format!("home/deploy/{host}.txt")), format!("for {host}"));
    }
    assert!(rig.records("allowed").iter().any(|record| record["tool"] == "write_file" && record["grant"].is_string()));
    assert!(rig.records("requested").len() <= HOSTS.len() && rig.records("blocked").is_empty());
}

#[test]
fn an_open_file_session_does_not_outlast_its_grant_or_its_policy() {
    let rig = Rig::new();
    let local = rig.write("local", "text");
    for host in HOSTS {
        let mut sftp = rig.client("sftp", "claude").args(["-b", "-", host]).start();
        sftp.send(&format!("put {} {host}\n", local.display()));
        rig.operator(&format!("approve {} --for 1h", sftp.held())).ok();
        sftp.send(&format!("put {0} {host}\nput {0} {host}.2\npwd\n", local.display()));
        sftp.wait_for("Remote working directory");
        rig.operator(&format!("grants revoke {}", rig.listed("alice", "grants")[0]["id"])).ok();
        sftp.send(&format!("put {} {host}.2\n", local.display()));
        sftp.wait_for_nth("held as request", 2);
    }
    let mut sftp = rig.client("sftp", "free").args(["-b", "-", "web1"]).start();
    sftp.send("pwd\n");
    sftp.wait_for("Remote working directory");
    rig.reconfigure(|config| config.replace("\"plain\"]\npolicy = \"full\"", "\"plain\"]\npolicy = \"observe\""));
    rig.gateway().wait_for("event=\"ended\"");
    sftp.send(&format!("put {} late\n", local.display()));
    assert!(sftp.finish().status != 0 && !rig.in_home("late").exists());
}

#[test]
fn a_tools_settings_hold_on_every_route() {
    let client = |name: &str, policy: &str| {
        format!(
            "[clients.{name}]\nowner = 'alice'\nkeys = ['{{key:{name}}}']\npolicy = '{name}'\n[policies.{name}]\n{policy}\n"
        )
    };
    let asked = client("asked", "level = 'full'\napproval.tools = ['write_file']");
    let barred = client("barred", "level = 'full'\nexcluded_tools = ['write_file']");
    let rig = Rig::with_config(&(asked + &barred + &client("auto", "approval.auto = ['write_file']")));
    let local = rig.write("local", "text");
    for (caller, said) in [("asked", "always needs an approval"), ("barred", "switched off"), ("auto", "")] {
        for (host, route) in [("web1", "scp"), ("db1", "scp"), ("db1", "scp -O"), ("web1", "rsync -e \"ssh -F $0\"")] {
            let name = format!("{caller}-{host}-{}", route.len());
            let options = if route.starts_with("scp") { "-F $0" } else { "" };
            let mut upload = std::process::Command::new("sh");
            upload
                .args(["-c", &format!("exec {route} {options} $1 {host}:{name}")])
                .arg(rig.ssh_config(caller))
                .arg(&local);
            let upload = upload.feed("");
            if caller == "asked" {
                rig.operator(&format!("reject {}", upload.held())).ok();
            }
            let ran = upload.finish();
            assert!(ran.stderr.contains(said), "{caller}, {route}: {}", ran.stderr);
            assert_eq!([ran.status == 0, rig.in_home(&name).exists()], [caller == "auto"; 2], "{caller}, {route}");
        }
    }
    rig.run("auto", "web1", &format!("{NOW} touch made")).refused(75, "held");
}
