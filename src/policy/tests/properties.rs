//! What must hold for any policy and command.

use fastrand::Rng;

use super::*;

const ROUNDS: usize = 1500;
const COMMANDS: [&str; 24] = [
    "ls -l",
    "cat /etc/hosts",
    "cat /etc/shadow",
    "grep -r x /srv",
    "grep -r x /var/log",
    "touch /srv/a",
    "touch /etc/a",
    "rm /srv/a",
    "rm -rf /srv/app",
    "rm -rf /",
    "reboot",
    "sudo ls",
    "sudo touch /srv/a",
    "echo a > /srv/a",
    "echo a",
    "unknown a",
    "unknown \"$x\"",
    "./ls",
    "python3 -c 1",
    "$x",
    "cat \"$x\"",
    "mv /srv/app /srv/b",
    "find /srv -delete",
    "cat /srv/*/k*",
];
const PATTERNS: [&str; 12] = [
    "*",
    "ls *",
    "rm *",
    "rm -rf *",
    "touch /srv/*",
    "sudo *",
    "sudo touch *",
    "unknown a",
    "cat *",
    "echo a",
    "timeout *",
    "bash *",
];
const PATHS: [&str; 4] = [
    "",
    "hide_secrets = false\nfiles = [{ path = '*', access = 'rw' }]",
    "files = [{ path = '/srv', access = 'rw' }, { path = '/var/log', access = 'ro' }]",
    "deny = ['/srv/app/keys']\nfiles = [{ path = '*', access = 'rw' }]",
];

fn pick(random: &mut Rng, from: &[&'static str]) -> &'static str {
    from[random.usize(..from.len())]
}

fn rule(random: &mut Rng, actions: &[&'static str]) -> String {
    let condition = match random.u8(..4) {
        0 => format!("effect = '{}'", pick(random, &["read", "write", "risky"])),
        _ => format!("match = '{}'", pick(random, &PATTERNS)),
    };
    format!("{{ {condition}, action = '{}' }}", pick(random, actions))
}

fn rules(random: &mut Rng) -> Vec<String> {
    (0..random.u8(..4)).map(|_| rule(random, &["allow", "allow", "confirm", "approve", "deny"])).collect()
}

fn settings(random: &mut Rng) -> String {
    format!("level = '{}'\n{}", pick(random, &["readonly", "supervised", "full", "full"]), pick(random, &PATHS))
}

fn policy(settings: &str, rules: &[String]) -> String {
    format!("{settings}\ncommands.rules = [{}]", rules.join(", "))
}

fn case(random: &mut Rng, policy: &str) -> Case {
    if random.bool() { under(policy).confining() } else { under(policy) }
}

#[test]
fn joining_or_wrapping_never_weakens_a_verdict() {
    let mut random = Rng::with_seed(1);
    for _ in 0..ROUNDS {
        let policy = policy(&settings(&mut random), &rules(&mut random));
        let case = case(&mut random, &policy);
        let (command, other) = (pick(&mut random, &COMMANDS), pick(&mut random, &COMMANDS));
        let joint = pick(&mut random, &["; ", " && ", " || ", " | ", "\n", " & "]);
        let quoted = shell_words::quote(command);
        let least = case.run(command).verdict;
        for larger in [
            format!("{command}{joint}{other}"),
            format!("{other}{joint}{command}"),
            format!("timeout 5 {command}"),
            format!("nice env {command}"),
            format!("bash -c {quoted}"),
            format!("eval {quoted}"),
            format!("echo \"$({command})\""),
            format!("if true; then ({command}); fi"),
        ] {
            assert!(case.run(&larger).verdict >= least, "{larger} is below {least} under\n{policy}");
        }
    }
}

#[test]
fn adding_a_deny_rule_never_loosens_a_verdict() {
    let mut random = Rng::with_seed(2);
    for _ in 0..ROUNDS {
        let (settings, mut rules) = (settings(&mut random), rules(&mut random));
        let before = case(&mut random.clone(), &policy(&settings, &rules));
        let mut same_host = random.clone();
        rules.insert(random.usize(..=rules.len()), rule(&mut random, &["deny"]));
        let after = case(&mut same_host, &policy(&settings, &rules));
        for command in random.choose_multiple(COMMANDS, 4) {
            assert!(
                after.run(command).verdict >= before.run(command).verdict,
                "{command} under\n{settings}\n{rules:?}"
            );
        }
    }
}

#[test]
fn a_ceiling_never_widens_a_policy_and_no_policy_lifts_a_ceiling() {
    let mut random = Rng::with_seed(3);
    for _ in 0..ROUNDS {
        let policy = policy(&settings(&mut random), &rules(&mut random));
        let ceiling = format!(
            "shell = '{}'\nelevate = {}\n{}\ncommands.rules = [{}]",
            pick(&mut random, &["off", "sandboxed", "full", "full"]),
            random.bool(),
            pick(&mut random, &PATHS),
            rule(&mut random, &["allow", "deny"]),
        );
        let command = pick(&mut random, &COMMANDS);
        let (alone, capped) = (under(&policy).confining().run(command), under(&policy).capped(&ceiling).run(command));
        let lawless = under("full").capped(&ceiling).run(command);
        let context = format!("{command} under\n{policy}\nand\n{ceiling}");
        assert!(capped.verdict >= alone.verdict && (lawless.verdict < Deny || capped.verdict == Deny), "{context}");
        let narrow = capped.plan.confinement;
        for wide in [alone.plan.confinement, lawless.plan.confinement] {
            assert!(
                wide.hidden.iter().all(|path| narrow.hidden.contains(path)) && narrow.no_elevation >= wide.no_elevation,
                "{context}"
            );
            if let Some(allowed) = wide.writable {
                assert!(
                    narrow
                        .writable
                        .as_ref()
                        .unwrap()
                        .iter()
                        .all(|path| allowed.iter().any(|above| path.starts_with(above))),
                    "{context}"
                );
            }
        }
    }
}
