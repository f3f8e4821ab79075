//! The source's layers, as `docs/architecture.md` shows them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{UseTree, visit::Visit};

/// From the top down. A module uses only those that come after it.
const LAYERS: &[&str] = &[
    "bench",
    "fuzz",
    "cli",
    "doctor",
    "app",
    "tokens",
    "sync",
    "server",
    "proxy",
    "audit",
    "recording",
    "remote_command",
    "sessions",
    "authn",
    "locks",
    "rancher",
    "k8s",
    "upstream",
    "request",
    "kubeconfig",
    "net",
    "tls",
    "budget",
    "identity",
    "refusal",
    "telemetry",
    "config",
    "util",
    "main",
];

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
        for path in leaves(&item.tree) {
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
        } else if !["lib", "tests"].contains(&stem) {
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

#[test]
fn no_module_uses_one_above_it() {
    let depth = |file: &str| {
        let top = file.split('/').next().unwrap();
        LAYERS.iter().position(|layer| *layer == top).unwrap_or_else(|| panic!("{top} is in no layer"))
    };
    for (file, used) in imports() {
        let above: Vec<_> = used.iter().filter(|other| depth(other) < depth(&file)).collect();
        assert!(above.is_empty(), "{file} uses {above:?}");
    }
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
    assert!(imports["app/services"].contains("k8s/rest"), "the client has moved");
    for (file, used) in
        imports.iter().filter(|(file, _)| file.starts_with("proxy") || file.starts_with("server"))
    {
        for acts_as_the_proxy in ["k8s/rest", "k8s/api", "rancher/ace/api", "upstream/handle"] {
            assert!(!used.contains(acts_as_the_proxy), "{file} uses {acts_as_the_proxy}");
        }
    }
}
