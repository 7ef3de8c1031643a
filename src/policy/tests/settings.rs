//! Reading policies and ceilings.

use super::*;

/// The manual's first example, which sets every key.
fn example() -> String {
    let (_, rest) = include_str!("../../../docs/policy.md").split_once("```toml\n[policies.ops]\n").unwrap();
    rest.split_once("```").unwrap().0.replace("[policies.ops.", "[")
}

#[test]
fn policies_survive_the_trip_to_an_agent() {
    let sets = "commands.rules = [{ use = 'linux-readonly' }, { use = 'windows-readonly' }, { use = 'no-destructive' }, { use = 'deploy' }]";
    for text in Policy::BUILTIN_NAMES.into_iter().chain([sets, &example()]) {
        let case = under(text);
        case.policy.check_examples(&case.grammars).unwrap();
        assert_eq!(
            serde_json::from_str::<Policy>(&serde_json::to_string(&case.policy).unwrap()).unwrap(),
            *case.policy
        );
    }
    assert_eq!(*under("").policy, Policy::builtin("supervised").unwrap());
}

#[test]
fn a_bad_value_gets_its_line_and_cause() {
    for (line, cause) in [
        ("approval.expires = '25h'", "from 1m to 24h"),
        ("approval.expires = '59s'", "from 1m to 24h"),
        ("approval.tools = ['write']", "`write_file`"),
        ("files = [{ path = 'srv', access = 'rw' }]", "a full path"),
        ("files = [{ path = '/srv/*', access = 'rw' }]", "without wildcards"),
        ("files = [{ path = '', access = 'rw' }]", "must start with"),
        ("deny = ['app/secrets']", "must start with"),
        ("deny = ['~other/a']", "must start with"),
        ("deny = ['/srv/../a']", "holds `..`"),
        ("tunnel_targets = ['db']", "has no port"),
        ("tunnel_targets = ['db:9-1']", "rising range"),
        ("tunnel_targets = ['10.0.*:80']", "10.0.0.0/8"),
        ("tunnel_targets = ['::1:80']", "brackets"),
        ("commands.rules = [{ match = 'a' }]", "needs an `action`"),
        ("commands.rules = [{ action = 'deny' }]", "needs `match`"),
        ("commands.rules = [{ match = 'a \"b', action = 'deny' }]", "cannot be split"),
        ("commands.rules = [{ match = 'curl * | sh', action = 'deny' }]", "one program"),
        ("commands.rules = [{ use = 'no-destruct' }]", "`no-destructive`"),
        ("commands.rules = [{ use = 'deploy', action = 'deny' }]", "no other key"),
    ] {
        let error = toml_file::parse::<Policy>("p", &format!("level = 'full'\n{line}")).unwrap_err();
        assert!(error.line == Some(2) && error.cause.contains(cause), "{line}: {error}");
    }
    let error =
        toml_file::parse::<Policy>("p", "[commands]\nrules = [\n{ use = 'deploy' },\n{ match = 'a' },\n]").unwrap_err();
    assert_eq!(error.line, Some(4));
    let error = toml_file::parse::<Policy>("p", "deny = [\n'/a',\n'b/c',\n]").unwrap_err();
    assert_eq!(error.line, Some(3));
    let error =
        toml_file::parse::<Ceiling>("c", "[commands]\nrules = [{ match = 'a', action = 'approve' }]").unwrap_err();
    assert!(error.cause.contains("rule 1 (\"a\") asks a person"), "{error}");
}

#[test]
fn a_rule_that_fails_its_examples_is_named() {
    let check = |rule| with_rules("full", rule).policy.check_examples(&Grammars::builtin());
    assert_eq!(
        check("{ match = 'rm -r *', action = 'deny', must_match = ['sudo rm -fR a'], must_not_match = ['rm a'] }"),
        Ok(())
    );
    assert_eq!(check("{ match = 'Remove-Item *', action = 'deny', must_match = ['del a'] }"), Ok(()));
    assert_eq!(
        check("{ match = 'ls', action = 'allow', must_match = ['./ls'] }").unwrap_err(),
        "rule 1 (\"ls\") must match `./ls`, but does not"
    );
    assert!(check("{ match = 'ls *', action = 'deny', must_not_match = ['ls'] }").is_err());
}
