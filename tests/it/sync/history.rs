//! A seeded random history, in which Rancher's mirror and `sync` come and go.
//!
//! `ACE_TEST_SEED` and `ACE_TEST_STEPS` choose another history, or a longer one.

use serde_json::{Value, json};

use super::{
    mirror::{Mirror, VERSIONS},
    rancher::{Rancher, principals},
    running::Sync,
};
use crate::support::{Dice, Login, Proxy, Space, eventually_eq, run, setting, sha3_hash};

struct Person {
    name: String,
    group: String,
    is_enabled: bool,
}

struct Issued {
    login: Login,
    holder: usize,
    is_enabled: bool,
    is_revoked: bool,
}

/// What has been done in Rancher, and what is running.
struct History {
    rancher: Rancher,
    space: Space,
    dice: Dice,
    people: Vec<Person>,
    tokens: Vec<Issued>,
    is_ace_on: bool,
    mirror: Option<Mirror>,
    sync: Option<Sync>,
}

impl History {
    fn new(version: &str, seed: u8) -> Self {
        let (rancher, space) = Rancher::release(version);
        let person = |_| Person { name: rancher.user(&["first"]), group: "first".into(), is_enabled: true };
        Self {
            people: (0..3).map(person).collect(),
            dice: Dice::new(seed),
            mirror: Some(Mirror::start(&rancher, &space)),
            tokens: Vec::new(),
            is_ace_on: true,
            sync: None,
            rancher,
            space,
        }
    }

    /// Does one thing, and names it.
    fn step(&mut self) -> &'static str {
        let holder = self.dice.below(self.people.len());
        let live: Vec<_> = (0..self.tokens.len()).filter(|&index| !self.tokens[index].is_revoked).collect();
        let chosen = live.get(self.dice.below(live.len().max(1))).copied();
        match (self.dice.below(16), chosen) {
            (0..3, Some(index)) => {
                self.tokens[index].is_revoked = true;
                self.rancher.delete("tokens", &self.tokens[index].login.name);
                "revoke"
            }
            (3, Some(index)) => {
                let token = &mut self.tokens[index];
                token.is_enabled ^= true;
                self.rancher.patch("tokens", &token.login.name, json!({"enabled": token.is_enabled}));
                "switch a token"
            }
            (4, _) => {
                let person = &mut self.people[holder];
                person.is_enabled ^= true;
                self.rancher.patch("users", &person.name, json!({"enabled": person.is_enabled}));
                "switch a user"
            }
            (5, _) => {
                self.people[holder].group = format!("group-{}", self.dice.below(100));
                let Person { name, group, .. } = &self.people[holder];
                self.rancher.patch("userattributes", name, json!({"GroupPrincipals": principals(&[group])}));
                "change groups"
            }
            (6..8, _) if self.is_ace_on => {
                self.mirror = self.mirror.take().is_none().then(|| Mirror::start(&self.rancher, &self.space));
                "start or stop the mirror"
            }
            (8..11, _) => {
                self.sync = self.sync.take().is_none().then(|| Sync::start(&self.rancher, &self.space));
                "start or stop sync"
            }
            (6..8 | 11, _) => {
                // Off stops the mirror, and on does not start it.
                self.mirror = None;
                self.is_ace_on ^= true;
                self.rancher.switch(self.is_ace_on);
                "switch ACE"
            }
            (kind, _) => {
                let user = &self.people[holder].name;
                let login = match kind {
                    12 => self.rancher.hashed_token(user, sha3_hash),
                    _ => self.rancher.token(user, json!({})),
                };
                self.tokens.push(Issued { login, holder, is_enabled: true, is_revoked: false });
                "issue"
            }
        }
    }

    /// For each token, its group if Rancher would let it in, or else 401.
    fn ranchers_answers(&self) -> Vec<Value> {
        let answer = |token: &Issued| {
            let person = &self.people[token.holder];
            let works = self.is_ace_on && !token.is_revoked && token.is_enabled && person.is_enabled;
            if works { json!(person.group) } else { json!(401) }
        };
        self.tokens.iter().map(answer).collect()
    }

    #[track_caller]
    fn assert_agreement(&self, proxy: &Proxy, what: &str) {
        let answers =
            || self.tokens.iter().map(|token| answer(proxy, &token.login.token)).collect::<Vec<_>>();
        eventually_eq(what, answers, self.ranchers_answers());
    }
}

fn answer(proxy: &Proxy, token: &str) -> Value {
    match proxy.whoami(token) {
        reply if reply.status == 201 => reply.user()["groups"][0].take(),
        reply => reply.status.into(),
    }
}

fn play(version: &str, seed: u8) {
    let seed = setting("ACE_TEST_SEED", seed);
    let mut history = History::new(version, seed);
    let proxy = Proxy::start(&history.space, json!({}));
    let local =
        run(history.space.ace_proxy().args(["token", "create", "--user", "oncall", "--group", "own"]), "")
            .ok();

    let mut done = Vec::new();
    for _ in 0..setting("ACE_TEST_STEPS", 60) {
        done.push(history.step());
        if let Some(mirror) = &history.mirror {
            mirror.await_passes(2);
        }
        if history.sync.is_some() {
            history.assert_agreement(&proxy, &format!("agreement, with seed {seed}, after {done:?}"));
        }
        assert_eq!(answer(&proxy, local.trim()), "own", "seed {seed}: {done:?}");
    }

    history.is_ace_on = true;
    history.rancher.switch(true);
    let sync = history.sync.take().unwrap_or_else(|| Sync::start(&history.rancher, &history.space));
    let mirror = history.mirror.take().unwrap_or_else(|| Mirror::start(&history.rancher, &history.space));
    history.assert_agreement(&proxy, "agreement at the end");
    mirror.await_rest();
    sync.await_rest();
    history.assert_agreement(&proxy, "agreement at rest");
    Sync::doctor(&history.rancher, &history.space, &[]).assert_passes();
}

#[test]
fn with_inline_hashes_the_proxy_says_what_rancher_would_whenever_sync_has_caught_up() {
    play(VERSIONS[0], 1);
}

#[test]
fn with_hashes_in_secrets_the_proxy_says_what_rancher_would_whenever_sync_has_caught_up() {
    play(VERSIONS[1], 2);
}
