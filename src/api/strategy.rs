//! `scalingStrategy`, which takes the name of any strategy that the core has.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::core::StrategyKind;

fn names() -> Vec<&'static str> {
    StrategyKind::ALL.iter().map(|kind| kind.name).collect()
}

impl Serialize for StrategyKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for StrategyKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name)
            .ok_or_else(|| Error::custom(format!("`{name}` is not one of {}", names().join(", "))))
    }
}

impl JsonSchema for StrategyKind {
    fn schema_name() -> Cow<'static, str> {
        "ScalingStrategy".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": names()})
    }
}
