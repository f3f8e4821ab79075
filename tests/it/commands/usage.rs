//! The command line as a whole.

use serde_json::json;

use crate::support::{Cluster, ace_proxy, eventually, invoke::assert_fails, run};

/// The subcommands that a help text lists.
fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !name.is_empty() && *name != "help")
}

#[test]
fn every_commands_help_shows_an_example_of_it() {
    let mut pending = vec![String::new()];
    let mut seen = Vec::new();
    while let Some(command) = pending.pop() {
        let help = run(ace_proxy().args(command.split_whitespace()).arg("--help"), "").ok();
        let examples = help.split_once("Example").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("ace-proxy{command}")), "no example in:\n{help}");
        pending.extend(subcommands(&help).map(|name| format!("{command} {name}")));
        seen.push(command);
    }
    assert!(seen.contains(&" token revoke".to_owned()), "{seen:?}");
}

#[test]
fn wrong_usage_exits_2_and_says_what_is_wrong() {
    for (args, cause) in [
        ("", "Usage:"),
        ("tokens", "token"),
        ("crds --all", "--all"),
        ("token", "Usage:"),
        ("token create", "--user"),
        ("token list -o xml", "json"),
        ("token list --namespace Not/One", "not a namespace name"),
        ("token revoke", "<NAME|--user"),
        ("lock create", "--user"),
        ("lock create --user a --group b", "--group"),
        ("lock create --user a --for 1", "8h"),
        ("lock delete ../a", "lock list"),
        ("kubeconfig --token a:b", "--server"),
        ("kubeconfig --server https://ace", "--token"),
        ("kubeconfig --server https://ace --oidc-issuer https://login", "--oidc-client-id"),
        ("kubeconfig --server https://ace --oidc-issuer http://login --oidc-client-id a", "https://HOST"),
        ("kubeconfig --server https://ace --token a:b --oidc-device-code", "--oidc-device-code"),
        ("sync --management-kubeconfig a --all --cluster-id c-1", "--cluster-id"),
        ("sync --management-kubeconfig a --cluster-id c-1 --selector a=b", "--selector"),
        ("doctor --all", "--management-kubeconfig"),
        ("kubeconfig --server https://ace --token a:b --set-current", "--set-current"),
        ("doctor --client-context x", "--client-kubeconfig"),
        ("doctor --cluster-id x", "--management-kubeconfig"),
    ] {
        assert_fails(&run(ace_proxy().args(args.split_whitespace()), ""), 2, cause);
    }
}

#[test]
fn with_no_cluster_a_command_exits_1_and_says_how_to_name_one() {
    assert_fails(&run(ace_proxy().args(["token", "list"]), ""), 1, "KUBECONFIG");
}

#[test]
fn kubectl_applies_the_printed_crds() {
    let space = Cluster::start(&[]).space();
    let kubectl =
        |args: &[&str], input| run(space.cluster.kubectl(&space.cluster.admin_kubeconfig).args(args), input);
    let crds = run(ace_proxy().arg("crds"), "").ok();
    assert_eq!(kubectl(&["apply", "-f", "-"], &crds).ok().matches(" created").count(), 6);
    assert_eq!(kubectl(&["apply", "-f", "-"], &crds).ok().matches(" unchanged").count(), 6);

    eventually("the CRD is served", || space.cluster.exists(&space.cattle("clusterauthtokens")));
    space.add_token_object("t", "u-shown", json!({"unknownField": 1}));
    assert_eq!(space.cluster.get(&space.token_path("t"))["unknownField"], 1);
    assert!(kubectl(&["get", "clusterauthtokens", "-n", &space.name], "").ok().contains("u-shown"));
}

#[test]
fn a_bare_secret_is_refused_as_a_name_and_not_quoted() {
    let secret = "bcdfgh245".repeat(6);
    for command in [["token", "revoke"], ["doctor", "--token-name"]] {
        for pasted in [secret.clone(), format!("ext/{secret}"), format!("{secret}\n")] {
            let refused = run(ace_proxy().args(command).arg(pasted), "");
            assert_fails(&refused, 2, "looks like a token's secret");
            assert!(!refused.stderr.contains("bcdfgh"), "{refused:?}");
        }
    }
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let script = run(ace_proxy().args(["completions", "bash"]), "").ok();
    let ask = format!(
        "{script}\nCOMP_WORDS=(ace-proxy sync --sel); COMP_CWORD=2; $(complete -p ace-proxy | grep -o '_ace[^ ]*') ace-proxy --sel sync; echo $COMPREPLY"
    );
    assert_eq!(run(&mut std::process::Command::new("bash"), &ask).ok(), "--selector\n");
    let folder = tempfile::tempdir().unwrap();
    run(ace_proxy().arg("man").arg(folder.path().join("man1")), "").ok();
    assert!(
        std::fs::read_to_string(folder.path().join("man1/ace-proxy-token-create.1")).unwrap().contains("ttl")
    );
}
