//! The dependencies between the areas of the source, as `docs/design/architecture.md` shows them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{UseTree, visit::Visit};

/// The areas that each area may use, and then the modules that each module may use within its own area. An
/// area or a module that has no row may use none.
const ALLOWED: &[(&str, &[&str])] = &[
    ("apiserver", &["common", "net"]),
    ("app", &["apiserver", "common", "dataplane", "net", "resources", "sync"]),
    ("bench", &["apiserver", "common", "dataplane", "resources"]),
    ("cli", &["apiserver", "app", "common", "dataplane", "doctor", "resources", "sync"]),
    ("dataplane", &["apiserver", "common", "net", "resources"]),
    ("doctor", &["apiserver", "app", "common", "dataplane", "net", "resources", "sync"]),
    ("fuzz", &["apiserver", "dataplane", "net", "resources"]),
    ("net", &["common"]),
    ("resources", &["apiserver", "common"]),
    ("sync", &["apiserver", "common", "net", "resources"]),
    ("apiserver/client", &["apiserver/upstream"]),
    ("apiserver/upstream", &["apiserver/kubeconfig"]),
    ("common/config", &["common/util"]),
    ("common/identity", &["common/config", "common/refusal", "common/util"]),
    ("common/refusal", &["common/util"]),
    ("common/telemetry", &["common/util"]),
    ("dataplane/audit", &["dataplane/authn"]),
    (
        "dataplane/proxy",
        &["dataplane/audit", "dataplane/authn", "dataplane/recording", "dataplane/remote_command"],
    ),
    ("dataplane/recording", &["dataplane/remote_command"]),
    ("dataplane/server", &["dataplane/authn", "dataplane/proxy"]),
    ("net/outbound", &["net/tls"]),
    ("net/request", &["net/budget", "net/outbound", "net/tls"]),
    ("resources/locks", &["resources/rancher"]),
    ("resources/sessions", &["resources/rancher"]),
    ("resources/tokens", &["resources/locks", "resources/rancher"]),
];
/// The areas whose modules have rows of their own.
const DIVIDED: &[&str] = &["apiserver", "common", "dataplane", "net", "resources"];

/// A path below the crate's root.
type Name = Vec<String>;

/// What one file names of the crate, outside its tests.
#[derive(Default)]
struct Source {
    module: Name,
    uses: BTreeSet<Name>,
    exports: BTreeMap<String, Name>,
}

impl Source {
    fn absolute(&self, path: &[String]) -> Option<Name> {
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&self.module, &path[1..]].concat()),
            "super" => Some([&self.module[..self.module.len() - ups], &path[ups..]].concat()),
            _ => None,
        }
    }
}

impl Visit<'_> for Source {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for path in leaves(&item.tree).into_iter().filter(|path| !path.contains(&"testing".into())) {
            match (self.absolute(&path), &item.vis) {
                (Some(name), syn::Visibility::Inherited) => drop(self.uses.insert(name)),
                (Some(name), _) => drop(self.exports.insert(name.last().unwrap().clone(), name)),
                (None, _) => {}
            }
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Name = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.uses.extend(self.absolute(&segments).filter(|_| segments.len() > 1));
        syn::visit::visit_path(self, path);
    }

    // The only inline modules are tests, and `pub(in path)` uses nothing.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn leaves(tree: &UseTree) -> Vec<Name> {
    match tree {
        UseTree::Path(path) => {
            leaves(&path.tree).into_iter().map(|rest| [vec![path.ident.to_string()], rest].concat()).collect()
        }
        UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![Vec::new()],
    }
}

fn read(folder: &Path, parent: &[String], sources: &mut BTreeMap<Name, Source>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let module = if stem == "mod" { parent.to_vec() } else { [parent, &[stem.into()]].concat() };
        if path.is_dir() {
            read(&path, &module, sources);
        } else if !["lib", "testing", "tests"].contains(&stem) {
            let mut source = Source { module: module.clone(), ..Source::default() };
            source.visit_file(&syn::parse_file(&fs::read_to_string(&path).unwrap()).unwrap());
            sources.insert(module, source);
        }
    }
}

/// The file that defines `name`, past any re-exports.
fn home(name: &Name, sources: &BTreeMap<Name, Source>) -> String {
    let depth = (1..=name.len()).rfind(|&depth| sources.contains_key(&name[..depth])).unwrap();
    match name.get(depth).and_then(|item| sources[&name[..depth]].exports.get(item)) {
        Some(exported) => home(exported, sources),
        None => name[..depth].join("/"),
    }
}

/// Each file, and the other files that it uses.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let mut sources = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    let imports_of = |source: &Source| {
        let file = source.module.join("/");
        let used = source.uses.iter().map(|name| home(name, &sources)).filter(|used| *used != file).collect();
        (file, used)
    };
    sources.values().map(imports_of).collect()
}

/// Returns the row and the entry of `ALLOWED` that `file` needs in order to use `used`, if it needs any.
fn edge(file: &str, used: &str) -> Option<(String, String)> {
    let prefix = |path: &str, depth| path.split('/').take(depth).collect::<Vec<_>>().join("/");
    let area = prefix(file, 1);
    let depth = if area == prefix(used, 1) && DIVIDED.contains(&area.as_str()) { 2 } else { 1 };
    Some((prefix(file, depth), prefix(used, depth))).filter(|(from, to)| from != to)
}

#[test]
fn every_dependency_is_in_the_table_and_every_entry_is_used() {
    let mut found = BTreeSet::new();
    let allowed: BTreeSet<_> = ALLOWED
        .iter()
        .flat_map(|(from, all)| all.iter().map(|to| (from.to_string(), to.to_string())))
        .collect();
    for (file, all) in imports() {
        for used in all {
            let Some(edge) = edge(&file, &used) else { continue };
            assert!(allowed.contains(&edge), "{file} uses {used}");
            found.insert(edge);
        }
    }
    assert_eq!(allowed.difference(&found).next(), None, "this entry is not used");
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let mut left = imports();
    // A file that uses none of those left, or that none of them uses, is in no circle.
    let is_loose = |left: &BTreeMap<String, BTreeSet<String>>, file: &String| {
        !left[file].iter().any(|used| left.contains_key(used))
            || !left.values().any(|used| used.contains(file))
    };
    while let Some(file) = left.keys().find(|file| is_loose(&left, file)).cloned() {
        left.remove(&file);
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}

#[test]
fn no_stage_of_a_request_can_act_as_the_proxy() {
    let imports = imports();
    assert!(imports["app/services"].contains("apiserver/client/rest"), "the client has moved");
    for (file, used) in imports
        .iter()
        .filter(|(file, _)| file.starts_with("dataplane/proxy") || file.starts_with("dataplane/server"))
    {
        for acts_as_the_proxy in [
            "apiserver/client/rest",
            "apiserver/client/api",
            "resources/rancher/ace/api",
            "apiserver/upstream/handle",
        ] {
            assert!(!used.contains(acts_as_the_proxy), "{file} uses {acts_as_the_proxy}");
        }
    }
}
