//! Between a PodAutoscaler manifest and the [`Design`] that a replay runs, in both directions.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::design::{Design, Source};
use super::gauge::{METRICS, Metric};
use super::proxy::ProxyGauge;
use super::query::{Aggregate, SimpleQuery};
use super::{Goal, Setup};
use crate::api::manifest::{self, Manifest};
use crate::api::{self, SourceKind};
use crate::core::Phase;
use crate::metrics::Table;
use crate::text::{clip, duration, escape_line};

/// The bounds where no manifest gives any.
pub const DEFAULT_BOUNDS: (u32, u32) = (1, 100);

/// An autoscaler to replay.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub name: String,
    pub(super) design: Design,
    /// Its variants, by name.
    pub(super) variants: Vec<(String, Design)>,
    pub(super) document: Value,
}

/// Reads manifests.
pub struct Reader {
    pub table: Table,
}

impl Candidate {
    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// Sets the moment at which a replay begins, for its schedules.
    pub fn set_start(&mut self, start: Timestamp) {
        self.design.start = start;
        self.design.prefill.iter_mut().for_each(|prefill| prefill.start = start);
    }

    /// The names of its variants, each with whether it is interruptible.
    pub fn variants(&self) -> impl Iterator<Item = (&str, bool)> {
        self.variants
            .iter()
            .map(|(name, design)| (name.as_str(), design.purchase.is_some_and(|one| one.is_interruptible)))
    }

    /// The objective that the manifest states, if it states one.
    pub fn goal(&self) -> Option<Goal> {
        self.design.objective.map(|objective| Goal {
            ttft_seconds: objective
                .time_to_first_token
                .unwrap_or(crate::core::Objective::LONGEST)
                .as_secs_f64(),
            tpot_seconds: objective.time_per_output_token.map(|limit| limit.as_secs_f64()),
            share: objective.share,
        })
    }

    /// The same without its variants, and with room for all the load in its main pool.
    pub fn main_pool_alone(&self) -> Option<Self> {
        let mut design = Design { purchase: None, ..self.design.clone() };
        design.limits.max = design.limits.max.max(super::MAX_REPLICAS);
        let name = format!("{}, main pool alone", self.name);
        (!self.variants.is_empty()).then(|| Self {
            name,
            design,
            variants: Vec::new(),
            document: self.document.clone(),
        })
    }

    /// The same workload and bounds, under the strategy that takes the replay's objective.
    pub fn under_objective(&self, setup: &Setup) -> Self {
        let Design { limits, start, .. } = self.design.clone();
        let design = Design { limits, start, ..Design::pursuing(setup.goal.objective(), 0, 0) }
            .woken_like(&self.design);
        let name = if self.name == "slo" { "under SLO" } else { "slo" }.to_owned();
        Self { name, design, variants: Vec::new(), document: self.document.clone() }
    }

    /// What is replayed when the user gives no manifest.
    pub fn examples(setup: &Setup) -> [Self; 2] {
        let (min, max) = DEFAULT_BOUNDS;
        let document = json!({
            "apiVersion": "autoscaling.aibrix.ai/v1alpha1",
            "kind": "PodAutoscaler",
            "metadata": {"name": "model"},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "model"},
                "minReplicas": min,
                "maxReplicas": max,
            },
        });
        [
            ("kpa-cache-0.5", Design::commonly_copied(min, max)),
            ("slo", Design::pursuing(setup.goal.objective(), min, max)),
        ]
        .map(|(name, design)| Self {
            name: name.to_owned(),
            design,
            variants: Vec::new(),
            document: document.clone(),
        })
    }
}

impl Reader {
    pub fn read(&self, manifest: Manifest) -> Result<Candidate> {
        let Some(config) = manifest.config else { bail!(api::joined(&manifest.findings.errors)) };
        let prefill = config.pools().find(|pool| pool.phase == Phase::Prefill);
        let prefill = prefill.map(|pool| self.design(pool).map(Box::new)).transpose()?;
        let design = Design { prefill, ..self.design(config.main())? };
        ensure!(
            design.prefill.is_none() || !design.sources.iter().any(Source::is_proxy),
            "a proxy's requests are not simulated beside spec.prefill; remove one of the two"
        );
        let variant = |pool: &api::PoolConfig| Ok((pool.name.clone(), self.design(pool)?));
        let variants: Vec<_> = config
            .pools()
            .skip(1)
            .filter(|pool| pool.purchase.is_some())
            .map(variant)
            .collect::<Result<_>>()?;
        ensure!(
            variants.is_empty() || (design.prefill.is_none() && !design.sources.iter().any(Source::is_proxy)),
            "variants are not simulated beside spec.prefill or a proxy's requests; remove one of the two"
        );
        Ok(Candidate { name: manifest.name, design, variants, document: manifest.document })
    }

    fn design(&self, config: &api::PoolConfig) -> Result<Design> {
        let source =
            |(index, source)| self.source(source).with_context(|| format!("spec.metricsSources[{index}]"));
        let own = config.sources.iter().filter(|source| !source.query.implied);
        let sources: Vec<_> = own.enumerate().map(source).collect::<Result<_>>()?;
        Ok(Design {
            sources,
            settings: config.settings.clone(),
            objective: config.objective,
            limits: config.limits.clone(),
            idlest_first: config.remove_idlest_first,
            start: Timestamp::UNIX_EPOCH,
            phase: config.phase,
            prefill: None,
            purchase: config.purchase,
        })
    }

    fn source(&self, source: &api::Source) -> Result<Source> {
        let name = &source.query.name;
        let (metric, aggregate) = match source.kind {
            SourceKind::Pod(_) | SourceKind::Orca(_) | SourceKind::Custom => (self.metric(name), None),
            _ if let Some(gauge) = ProxyGauge::named(name, &self.table) => {
                ensure!(!source.is_level, "a count of requests is a total; write targetType: AverageValue");
                (Some(Metric::Proxy(gauge)), None)
            }
            SourceKind::Prometheus(..) | SourceKind::External
                if let Some(query) = SimpleQuery::parse(name) =>
            {
                let metric = self.metric(query.metric);
                let is_counter =
                    matches!(metric, Some(Metric::PromptTokens | Metric::GeneratedTokens | Metric::Requests));
                let fits = query.is_rate == (is_counter && query.metric.ends_with("_total"))
                    && !matches!(metric, Some(Metric::Latency(_)));
                ensure!(
                    fits || metric.is_none(),
                    "only a gauge as it is, or the rate of a counter, is simulated in a query; use a source of type pod"
                );
                let absent_is_zero = query.aggregate.absent_is_zero || source.query.absent_is_zero;
                (metric, Some(Aggregate { is_level: source.is_level, absent_is_zero, ..query.aggregate }))
            }
            _ => bail!(
                "this source cannot be simulated; use one of type pod, orca or custom, a query that is the sum or avg of one \
                 of the engine's metrics with no arithmetic around it, or inferscale_activator_held_requests"
            ),
        };
        let metric = metric.with_context(|| {
            let known: Vec<_> = METRICS.iter().map(|(name, _)| *name).collect();
            format!(
                "the engine model has no `{}`; use an engine's name for one of {}",
                clip(name, 80),
                known.join(", ")
            )
        })?;
        let target = source.target.meaning(metric == Metric::Cache && aggregate.is_none()).value(false);
        Ok(Source {
            metric,
            statistic: source.query.statistic,
            target,
            interval: source.polling.interval,
            activation: source.activation,
            aggregate,
        })
    }

    fn metric(&self, name: &str) -> Option<Metric> {
        let name = name.strip_prefix("named_metrics.").unwrap_or(name);
        Metric::named(self.table.meaning(name)?)
    }

    /// `base`'s manifest with the strategy, sources, windows and cooldown of `design`, read back.
    /// What comes back is therefore what the controller would run, other annotations included.
    pub(super) fn rewrite(&self, base: &Candidate, design: &Design) -> Result<Candidate> {
        let mut document = base.document.clone();
        let written = document["spec"]["metricsSources"].as_array().cloned().unwrap_or_default();
        let objective = document["spec"]["objective"].take();
        let sources = design.sources.iter().enumerate().map(|(index, source)| {
            let same = base
                .design
                .sources
                .get(index)
                .is_some_and(|old| (old.metric, old.aggregate) == (source.metric, source.aggregate));
            // A proxy's source cannot be made up from a pod's, so it is taken from wherever it stood.
            let moved = || {
                base.design.sources.iter().position(|old| source.is_proxy() && old.metric == source.metric)
            };
            let mut entry = match same.then_some(index).or_else(moved).and_then(|place| written.get(place)) {
                Some(entry) => entry.clone(),
                None => new_source(
                    source.metric,
                    written.iter().find(|old| old["metricSourceType"] == "pod").unwrap_or(&objective),
                ),
            };
            entry["targetValue"] = json!(source.target.to_string());
            entry
        });

        let (spec, settings) = (&mut document["spec"], &design.settings);
        spec["scalingStrategy"] = json!(settings.strategy);
        spec["metricsSources"] = sources.collect();
        spec["observeWindowSeconds"] = json!(settings.window.as_secs());
        spec["panicWindowSeconds"] =
            json!(settings.strategy.has_panic_window.then_some(settings.panic_window.as_secs()));
        // `behavior` overrides the annotation, and its mere presence brings a default cooldown.
        if spec.get("behavior").is_some_and(Value::is_object) {
            spec["behavior"]["scaleDown"]["stabilizationWindowSeconds"] =
                json!(settings.down.cooldown.as_secs());
        } else {
            let annotations = &mut document["metadata"]["annotations"];
            annotations["autoscaling.aibrix.ai/scale-down-cooldown-window"] =
                json!(duration(settings.down.cooldown));
            retain(annotations, |key, _| !OVERRIDDEN.iter().any(|old| key.ends_with(old)));
        }
        retain(&mut document["spec"], |_, value| !value.is_null());
        retain(&mut document, |key, _| key != "status");
        let manifest = manifest::parse(&escape_line(&document.to_string()))?.autoscalers.pop();
        let mut rewritten = self.read(manifest.context("the tuned manifest is not a PodAutoscaler")?)?;
        rewritten.set_start(base.design.start);
        Ok(rewritten)
    }
}

/// Older spellings of what `rewrite` sets, which would stay in the file and mislead.
const OVERRIDDEN: [&str; 4] = ["/scale-down-delay", "/window", "/stable-window", "/panic-window"];

fn retain(object: &mut Value, keep: impl Fn(&str, &Value) -> bool) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| keep(key, value));
    }
}

/// A source that reaches the pods in the way that `like` does.
fn new_source(metric: Metric, like: &Value) -> Value {
    let mut source = json!({"metricSourceType": "pod"});
    for field in ["protocolType", "port", "path", "tls", "bearerTokenSecretRef"] {
        if let Some(value) = like.get(field) {
            source[field] = value.clone();
        }
    }
    source["targetMetric"] = json!(metric.name());
    source
}
