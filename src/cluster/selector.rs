//! Label selectors. `kube` has a selector type, but cannot read the string form in which the
//! `scale` subresource gives one.

use std::fmt;

use serde_json::Value;

use super::Pod;

/// Never empty: a workload that selects every pod is a mistake, not a fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    /// Empty to ask only whether the label exists.
    values: Vec<String>,
    negated: bool,
}

impl Selector {
    pub fn equal(key: &str, value: &str) -> Self {
        Self(vec![Term { key: key.into(), values: vec![value.into()], negated: false }])
    }

    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Nothing if that was its only key.
    pub fn without(mut self, key: &str) -> Option<Self> {
        self.0.retain(|term| term.key != key);
        (!self.0.is_empty()).then_some(self)
    }

    /// `a=b,c!=d,e in (f,g),!h`
    pub fn parse(text: &str) -> Option<Self> {
        let mut in_list = false;
        let terms = text.split(move |c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        terms.map(|term| Term::parse(term.trim())).collect::<Option<_>>().map(Self)
    }

    /// A `LabelSelector` object.
    pub fn from_json(selector: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let labels = selector["matchLabels"].as_object().into_iter().flatten();
        let labels = labels
            .map(|(key, value)| Some(Term { key: key.clone(), values: vec![text(value)?], negated: false }));
        let expressions = selector["matchExpressions"].as_array().into_iter().flatten().map(|term| {
            let values = term["values"].as_array().into_iter().flatten().map(text).collect::<Option<_>>()?;
            let negated = matches!(term["operator"].as_str()?, "NotIn" | "DoesNotExist");
            Some(Term { key: text(&term["key"])?, values, negated })
        });
        labels.chain(expressions).collect::<Option<Vec<_>>>().filter(|terms| !terms.is_empty()).map(Self)
    }

    pub fn matches(&self, pod: &Pod) -> bool {
        self.0.iter().all(|term| {
            let listed =
                |value: &str| term.values.is_empty() || term.values.iter().any(|listed| listed == value);
            pod.label(&term.key).is_some_and(listed) != term.negated
        })
    }

    /// Labels that every matching pod must have.
    pub fn equalities(&self) -> impl Iterator<Item = (&str, &str)> {
        let exact = self.0.iter().filter(|term| !term.negated && term.values.len() == 1);
        exact.map(|term| (term.key.as_str(), term.values[0].as_str()))
    }
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, list)) = text.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let negated = ["in", "notin"].iter().position(|known| *known == operator.trim())? == 1;
            (key, list.strip_suffix(')')?.split(',').collect(), negated)
        } else if let Some((key, value)) = text.split_once('=') {
            (key.trim_end_matches('!'), vec![value.trim_start_matches('=')], key.ends_with('!'))
        } else {
            (text.trim_start_matches('!'), Vec::new(), text.starts_with('!'))
        };
        let key = key.trim().to_owned();
        (!key.is_empty()).then(|| Self {
            key,
            values: values.iter().map(|value| value.trim().to_owned()).collect(),
            negated,
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|Term { key, values, negated }| match (values.as_slice(), negated) {
            ([], false) => key.clone(),
            ([], true) => format!("!{key}"),
            ([value], false) => format!("{key}={value}"),
            (values, false) => format!("{key} in ({})", values.join(",")),
            (values, true) => format!("{key} notin ({})", values.join(",")),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_matches_as_kubernetes_has_it_and_survives_printing() {
        let pod = Pod::from_json(json!({"metadata": {"labels": {"app": "chat", "tier": "gpu"}}}));
        let cases = [
            ("app=chat,tier==gpu", true),
            ("app=chat,tier!=gpu", false),
            ("zone!=a", true),
            ("tier in (cpu, gpu),app", true),
            ("tier notin (cpu,gpu)", false),
            ("!zone", true),
            ("zone", false),
        ];
        for (text, matches) in cases {
            let selector = Selector::parse(text).unwrap();
            assert_eq!(selector.matches(&pod), matches, "{text}");
            assert_eq!(Selector::parse(&selector.to_string()), Some(selector));
        }
    }

    #[test]
    fn both_forms_agree_and_an_empty_one_selects_nothing() {
        let object = json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "NotIn", "values": ["d"]}]});
        assert_eq!(Selector::from_json(&object), Selector::parse("a=b,c!=d"));
        assert_eq!((Selector::parse(""), Selector::from_json(&json!({}))), (None, None));
    }
}
