//! Level, floor, rules, allowlist mode, scripts, terminals and variables.

use super::*;

#[test]
fn the_level_decides_what_no_rule_does_and_the_floor_holds() {
    let commands =
        ["ls -l", "touch x", "echo x > y", "sudo ls", "python3 -c 1", "reboot", "$cmd", "rm -rf /", "$cmd; rm -rf /"];
    for (level, verdicts) in [
        ("readonly", [Allow, Deny, Deny, Deny, Deny, Deny, Deny, Deny, Deny]),
        ("supervised", [Allow, Approve, Approve, Approve, Approve, Approve, Approve, Deny, Deny]),
        ("full", [Allow, Allow, Allow, Allow, Allow, Confirm, Confirm, Deny, Deny]),
    ] {
        for (command, verdict) in commands.into_iter().zip(verdicts) {
            with_rules(level, "").gives(verdict, &[command]);
        }
    }
    with_rules("readonly", "{ match = '*', action = 'allow' }").gives(Confirm, &["reboot"]).gives(Deny, &["rm -rf /"]);
}

#[test]
fn a_rule_allows_only_on_an_exact_match() {
    with_rules(
        "supervised",
        "{ match = 'touch /srv/flag*', action = 'allow' }, { match = 'mkdir *', action = 'allow' }",
    )
    .gives(
        Allow,
        &[
            "touch /srv/flag",
            "/usr/bin/touch '/srv/flag 2'",
            "timeout 5 touch /srv/flag",
            "bash -c 'mkdir -p a b'",
            "mkdir",
        ],
    )
    .gives(
        Approve,
        &["./touch /srv/flag", "/tmp/mkdir a", "sudo mkdir a", "mkdir a > log", "mkdir a; touch b", "mkdir $(touch b)"],
    )
    .gives(
        Approve,
        &[
            "LD_PRELOAD=x mkdir a",
            "PATH=/tmp mkdir a",
            "touch /srv/flag/../x",
            "touch /srv/flag$x",
            "touch /srv/flag x",
        ],
    );
}

#[test]
fn a_rule_for_a_program_off_the_path_names_its_path() {
    with_rules("supervised", "{ match = '~/bin/go *', action = 'allow' }, { match = './up', action = 'allow' }")
        .gives(Allow, &["~/bin/go now", "/home/user/bin/go", "./up"])
        .gives(Approve, &["go now", "/tmp/bin/go", "cd /tmp && ./up"]);
}

#[test]
fn a_rule_covers_elevation_only_if_it_starts_with_sudo() {
    with_rules(
        "supervised",
        "{ match = 'sudo touch /a', action = 'allow' }, { match = 'sudo -u app mkdir *', action = 'allow' }",
    )
    .gives(
        Allow,
        &[
            "sudo touch /a",
            "sudo -n -H -u root touch /a",
            "timeout 5 sudo touch /a",
            "sudo bash -c 'touch /a'",
            "sudo -u app mkdir b",
        ],
    )
    .gives(
        Approve,
        &["sudo -u app touch /a", "sudo -E touch /a", "su -c 'touch /a'", "sudo sudo -u app touch /a", "sudo mkdir b"],
    )
    .gives(
        Approve,
        &["sudo bash -c 'touch /a; id'", "sudo bash -c 'touch /a > /b'", "/tmp/sudo touch /a", "sudo /tmp/touch /a"],
    );
    with_rules("supervised", "{ match = '*', action = 'allow' }").gives(Approve, &["sudo id", "./x"]);
    with_rules("supervised", "{ effect = 'read', action = 'allow' }").gives(Approve, &["sudo id"]);
}

#[test]
fn a_wrapper_covers_what_it_starts_only_if_the_rule_spells_that_out() {
    let rules = r#"{ match = "timeout *", action = "allow" }, { match = "bash -c 'touch a; touch b'", action = "allow" },
        { match = "python3 -c 'print(1)'", action = "allow" }, { match = "bash", action = "allow" }"#;
    with_rules("supervised", rules).gives(Allow, &["bash -c 'touch a; touch b'", "python3 -c 'print(1)'"]).gives(
        Approve,
        &["timeout 5 touch a", "python3 -c 'print(2)'", "bash <<EOF\ntouch a\nEOF", "echo 'touch a' | bash"],
    );
}

#[test]
fn a_loose_match_raises_the_verdict() {
    let rules = "{ match = 'rm -rf *', action = 'deny' }, { match = 'touch /srv/lock', action = 'approve' },
        { match = 'sudo mkdir /a', action = 'deny' }, { match = '* --insecure *', action = 'deny' }";
    with_rules("full", rules)
        .gives(
            Deny,
            &["rm -rf x", "rm -f -R x", "rm x --recursive --force -v", "/tmp/rm -fr x", "sudo timeout 5 rm -rf x"],
        )
        .gives(Deny, &["su -c 'mkdir /a'", "mkdir /a", "fetch --insecure x"])
        .gives(Approve, &["touch -c /srv/lock", "cd /srv && touch lock", "touch /srv//lock", "touch other /srv/lock"])
        .gives(Allow, &["rm x", "echo rm -rf x", "touch /srv/lock2", "mkdir /b"]);
    with_rules("full", "{ match = 'sudo *', action = 'deny' }")
        .gives(Deny, &["sudo -l", "su -c id", "doas id"])
        .gives(Allow, &["touch a"]);
    with_rules("full", "{ match = 'echo a', action = 'deny' }")
        .gives(Deny, &["echo a"])
        .gives(Allow, &["echo a b", "echo"]);
}

#[test]
fn the_first_exact_match_decides() {
    with_rules("full", "{ match = 'touch a', action = 'allow' }, { match = 'touch *', action = 'deny' }")
        .gives(Allow, &["touch a"])
        .gives(Deny, &["touch b", "./touch a", "touch a; touch b"]);
}

#[test]
fn a_run_time_word_that_could_meet_a_stricter_rule_is_opaque() {
    let case = with_rules("full", "{ match = 'deployctl apply prod', action = 'deny' }");
    case.gives(Approve, &["deployctl $x", "deployctl apply \"$x\"", "deployctl apply pr*", "deployctl ap\"$x\" prod"])
        .gives(Allow, &["deployctl plan \"$x\"", "deployctl apply test-\"$x\"", "deployctl apply *.txt", "echo $x"]);
    assert!(case.run("deployctl $x").opaque);
}

#[test]
fn the_verdict_on_opaque_code_follows_the_rules() {
    let opaque = ["python3 -c 1"];
    with_rules("full", "{ match = 'x', action = 'allow' }").gives(Allow, &opaque);
    with_rules("full", "{ match = 'x', action = 'deny' }").gives(Approve, &opaque);
    with_rules("full", "{ match = 'python3 *', action = 'allow' }, { match = '*', action = 'deny' }")
        .gives(Deny, &opaque);
    under("level = 'full'\ncommands.opaque = 'deny'").gives(Deny, &opaque);
    under("level = 'full'\ncommands.opaque = 'allow'").gives(Confirm, &["eval \"$x\""]);
}

#[test]
fn a_rule_on_an_effect_binds_stronger_effects_and_redirections() {
    with_rules("full", "{ effect = 'write', action = 'deny' }")
        .gives(Deny, &["touch a", "reboot", "ls > a", "sudo ls"])
        .gives(Allow, &["ls"]);
}

#[test]
fn rule_sets() {
    with_rules("supervised", "{ use = 'no-destructive' }")
        .gives(Deny, &["rm -r a", "reboot"])
        .gives(Approve, &["rm a"]);
    with_rules("full", "{ use = 'linux-readonly' }, { match = '*', action = 'deny' }")
        .gives(Allow, &["cd /var/log && grep -c x syslog | sort", "systemctl status nginx", "timeout 5 df -h"])
        .gives(
            Deny,
            &["sed -i s/a/b/ f", "systemctl start x", "find . -delete", "touch a", "sudo ls", "timeout 5 touch a"],
        );
    with_rules("full", "{ use = 'windows-readonly' }, { match = '*', action = 'deny' }")
        .windows()
        .gives(Allow, &["get-service W3SVC | select Name", "gci C:\\Temp", "ipconfig /all"])
        .gives(Deny, &["Stop-Service W3SVC", "ipconfig /release", "ni x"]);
    with_rules("supervised", "{ use = 'deploy' }")
        .gives(Allow, &["cd /srv/app && git pull --ff-only && docker compose up -d && sudo systemctl reload nginx"])
        .gives(Approve, &["sudo systemctl restart nginx", "git pull --upload-pack=x", "git push"]);
}

#[test]
fn powershell_rules_ignore_letter_case_and_aliases() {
    with_rules("full", "{ match = 'Remove-Item *', action = 'deny' }, { match = 'ni *', action = 'deny' }")
        .windows()
        .gives(Deny, &["remove-item x", "del x", "New-Item x"])
        .gives(Allow, &["Get-Item x"]);
}

#[test]
fn allowlist_mode_runs_listed_programs_with_no_shell() {
    let case = under(
        "[commands]\nmode = 'allowlist'\nrules = [{ match = 'echo *', action = 'allow' }, { match = 'bash *', action = 'allow' }]",
    );
    assert_eq!(
        case.run(r#"echo 'a; $(b)' "c d" e\|f {} "#).plan.argv.unwrap(),
        ["echo", "a; $(b)", "c d", "e|f", "{}"]
    );
    case.gives(Allow, &["echo 'a; $(b)'", "echo a=b x~ x#y\n"])
        .gives(Deny, &["ls", "", "./echo a", "bash -c ls", "bash -s", "sudo echo"]);
    for command in [
        "echo a; echo b",
        "echo a|cat",
        "echo \"$x\"",
        "echo `a`",
        "echo >f",
        "echo *",
        "echo ~",
        "echo {a,b}",
        "A=1 echo",
        "echo 'a",
        "echo\necho",
    ] {
        let decision = case.run(command);
        assert!(decision.verdict == Deny && decision.reasons[0].text.contains("shell syntax"), "{command}");
    }
    assert_eq!(case.ask(Action::Terminal).verdict, Deny);
    assert_eq!(case.ask(Action::Script { stdin: Stdin::Script("echo a".into()) }).verdict, Deny);
}

#[test]
fn a_script_is_judged_like_a_command() {
    let script = |text: &str| Action::Script { stdin: Stdin::Script(text.to_owned()) };
    let case = under("supervised");
    assert!(case.ask(Action::Script { stdin: Stdin::Unseen }).reading.takes_script);
    for (text, verdict) in [("ls\nuptime\n", Allow), ("ls\ntouch a\n", Approve), ("rm -rf /\n", Deny)] {
        assert_eq!(case.ask(script(text)).verdict, verdict, "{text}");
        assert_eq!(
            case.ask(Action::Exec { command: "bash -s".into(), stdin: Stdin::Script(text.into()) }).verdict,
            verdict
        );
    }
    let listed = with_rules("full", "{ match = 'ls', action = 'allow' }, { match = '*', action = 'deny' }");
    assert_eq!((listed.ask(script("ls")).verdict, listed.ask(script("id")).verdict), (Allow, Deny));
    let long = case.ask(script(&" ".repeat(MAX_SCRIPT_BYTES + 1)));
    assert!(long.opaque && long.verdict == Approve);
}

#[test]
fn terminals_and_interactive_programs_are_opaque() {
    for (policy, verdict) in
        [("full", Allow), ("supervised", Approve), ("observe", Deny), ("level = 'full'\nshell = 'off'", Deny)]
    {
        assert_eq!(under(policy).ask(Action::Terminal).verdict, verdict, "{policy}");
    }
    let on_terminal = |command: &str| {
        under("supervised").ask(Action::Exec { command: command.into(), stdin: Stdin::Terminal }).opaque
    };
    assert!(["bash", "less /etc/hosts", "timeout 9 top", "git log"].into_iter().all(on_terminal));
    assert!(!["ls", "git --no-pager log", "tail -f x"].into_iter().any(on_terminal));
}

#[test]
fn approval_tools_auto_exclusions_and_scopes() {
    under("approval.tools = ['exec']").gives(Approve, &["ls"]);
    under("approval.auto = ['exec']")
        .gives(Allow, &["touch a"])
        .gives(Approve, &["reboot", "python3 -c 1", "grep -r . ~"]);
    under("level = 'readonly'\napproval.auto = ['exec']").gives(Deny, &["touch a"]);
    under("excluded_tools = ['exec']").gives(Deny, &["ls"]).gives(Allow, &["scp -f a"]);
    let mut case = under("full");
    case.caller.scopes = vec![Scope::Read];
    case.gives(Deny, &["ls", "scp -t a"]).gives(Allow, &["scp -f a"]);
    assert_eq!((case.run("ls").reasons[0].layer, case.ask(Action::Sftp).verdict), (Layer::Connection, Allow));
    case.caller.excluded_tools = vec![Tool::ReadFile, Tool::ListDir];
    assert_eq!((case.run("scp -f a").verdict, case.ask(Action::Sftp).verdict), (Deny, Deny));
}

#[test]
fn only_listed_and_harmless_variables_pass() {
    let sent = [
        ("TERM", "xterm-256color"),
        ("LANG", "en_US.UTF-8"),
        ("GIT_PROTOCOL", "version=2"),
        ("LC_ALL", "../../tmp/x"),
        ("APP_MODE", "a b"),
        ("APP_TOKEN", "t"),
        ("APP_KEY", "k"),
        ("PATH", "/tmp"),
        ("LD_PRELOAD", "x"),
        ("BASH_ENV", "x"),
        ("BASH_FUNC_ls%%", "() { :; }"),
        ("OTHER", "1"),
        ("A=B", "1"),
    ];
    let passed = |case: Case| case.sending(&sent).run("ls").plan.env.into_keys().collect::<Vec<_>>().join(" ");
    assert_eq!(passed(under("full")), "GIT_PROTOCOL LANG TERM");
    assert_eq!(passed(under("env = ['*']")), "APP_MODE GIT_PROTOCOL LANG OTHER TERM");
    assert_eq!(passed(under("env = ['APP_*', 'APP_KEY', 'PATH']")), "APP_KEY APP_MODE GIT_PROTOCOL LANG PATH TERM");
    assert_eq!(
        passed(under("env = ['*']").capped("shell = 'full'\nenv = ['OTHER', 'PATH']")),
        "GIT_PROTOCOL LANG OTHER TERM"
    );
    under("env = ['*']").sending(&sent).gives(Allow, &["ls"]);
    under("env = ['PATH']\ncommands.rules = [{ match = 'ls', action = 'allow' }]")
        .sending(&sent)
        .gives(Approve, &["ls"]);
    assert!(!under("env = ['PATH']").sending(&sent).run("scp -f a").plan.env.contains_key("PATH"));
}

#[test]
fn a_command_over_the_limit_is_refused_by_name() {
    let decision = under("full").run(&"a".repeat(MAX_COMMAND_BYTES + 1));
    assert!(decision.verdict == Deny && decision.reasons[0].text.contains("128 KiB"));
    under("full").gives(Deny, &["ls\0"]);
}

#[test]
fn an_explanation_marks_the_word_and_hides_nothing() {
    let case = with_rules("full", "{ match = 'touch *', action = 'deny', why = 'Use CI.' }");
    let text = explain(&case.run("timeout 5 rm -r 'a\x1b[2K'"));
    assert!(text.contains("⟨U+001B⟩") && !text.contains('\x1b'), "{text}");
    let text = explain(&case.run("timeout 5 rm -r a; touch b"));
    assert!(
        text.starts_with("deny\n└─ timeout 5 rm -r a  [read]\n") && text.contains("   └─ ") && text.contains("⟨⟨"),
        "{text}"
    );
    assert!(text.contains(r#"Use CI (policy: rule 1 ("touch *"))"#), "{text}");
    let long = format!("echo {} end", "x".repeat(1000));
    assert!(explain(&case.run(&long)).contains(&long));
    assert!(explain(&case.run("pwsh -enc RwBlAHQALQBEAGEAdABlAA==")).contains("Decoded text:\n  │ Get-Date\n"));
}
