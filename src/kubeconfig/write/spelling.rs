//! Finding unquoted YAML values, such as `0123`, `1.10` or `no`, that would change if they were parsed and
//! written back.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use crate::util::yaml::Document;

/// Returns the key of the first such value in `document`. `tree` is the parsed form of `document`.
pub fn first_respelled(document: &Document, tree: &Value) -> Option<String> {
    let mut path = String::new();
    let compared = document.visit(Compare { tree, path: &mut path });
    compared.is_none().then(|| path.trim_start_matches('.').to_owned())
}

/// A visitor that reads each number and boolean as a string and compares the string with the parsed value. On
/// a mismatch, `path` is left at the value's key.
struct Compare<'a> {
    tree: &'a Value,
    path: &'a mut String,
}

impl<'de> DeserializeSeed<'de> for Compare<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        match self.tree {
            Value::Object(_) => yaml.deserialize_map(self),
            Value::Array(_) => yaml.deserialize_seq(self),
            Value::Null | Value::String(_) => IgnoredAny::deserialize(yaml).map(drop),
            Value::Bool(_) | Value::Number(_) => {
                let is_same = String::deserialize(yaml)?.eq_ignore_ascii_case(&self.tree.to_string());
                is_same.then_some(()).ok_or_else(|| D::Error::custom("respelled"))
            }
        }
    }
}

impl<'de> Visitor<'de> for Compare<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        while let Some(key) = map.next_key::<String>()? {
            self.path.push_str(&format!(".{key}"));
            map.next_value_seed(Compare { tree: &self.tree[&key], path: self.path })?;
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        for index in 0_usize.. {
            self.path.push_str(&format!("[{index}]"));
            let item = list.next_element_seed(Compare { tree: &self.tree[index], path: self.path })?;
            self.path.truncate(parent);
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }
}
