//! The calls that are measured, and the rounds that they are measured in.

use std::time::{Duration, Instant};

use ratelimit_core::{Error, Limit, Policy, RateContext, for_context, rate_limited};

/// So high that every call is allowed.
pub(crate) const PLENTY: u32 = 1_000_000_000;
const ROUNDS: usize = 9;

/// Each has a user, a project and a namespace of its own, so a call touches three counters.
pub(crate) struct Caller(pub(crate) [String; 3]);

impl Caller {
    #[inline]
    pub(crate) async fn export(&self, limit: u32, cost: u32) -> bool {
        self.context().scope(export(limit, cost)).await.is_ok()
    }

    /// The same call, but the attribute takes the project from an argument.
    #[inline]
    pub(crate) async fn export_with_context(&self) -> bool {
        let [user, project, namespace] = &self.0;
        let context = RateContext::new().user(user).namespace(namespace);
        context.scope(export_project(project, PLENTY, 1)).await.is_ok()
    }

    /// The same call, under a policy that is built for it.
    #[inline]
    pub(crate) async fn export_with_builder(&self) -> bool {
        let limit = || Limit::sliding(PLENTY, Duration::from_mins(5));
        let builder = Policy::builder("export").per(["project"], limit());
        let builder = builder.per(["client_id"], limit()).per(["namespace"], limit());
        let policy = builder.build().unwrap();
        self.context().scope(for_context(&policy, async {})).await.is_ok()
    }

    /// The same call, under a metered policy.
    #[inline]
    pub(crate) async fn export_metered(&self) -> bool {
        self.context().scope(export_metered(PLENTY, 1)).await.is_ok()
    }

    #[inline]
    pub(crate) async fn search(&self) -> bool {
        self.context().scope(search()).await.is_ok()
    }

    #[inline]
    pub(crate) async fn ingest(&self) -> bool {
        self.context().scope(ingest()).await.is_ok()
    }

    #[inline]
    pub(crate) async fn upload(&self) -> bool {
        self.context().scope(upload()).await.is_ok()
    }

    #[inline]
    fn context(&self) -> RateContext {
        let [user, project, namespace] = &self.0;
        RateContext::new().user(user).project(project).namespace(namespace)
    }
}

#[rate_limited(name = "export", window = "5m", per_project = limit, per_client_id = limit, per_namespace = limit, cost = cost)]
pub(crate) async fn export(limit: u32, cost: u32) -> Result<(), Error> {
    Ok(())
}

#[rate_limited(
    name = "export",
    window = "5m",
    per_project = limit,
    per_client_id = limit,
    per_namespace = limit,
    cost = cost,
    context(project = project),
)]
async fn export_project(project: &str, limit: u32, cost: u32) -> Result<(), Error> {
    Ok(())
}

#[rate_limited(name = "export", metered, window = "5m", per_project = limit, per_client_id = limit, per_namespace = limit, cost = cost)]
async fn export_metered(limit: u32, cost: u32) -> Result<(), Error> {
    Ok(())
}

#[rate_limited(
    name = "search",
    per_project = sliding(PLENTY, "5m"),
    per_client_id = bucket(PLENTY / 1_000_000, "1h", burst = PLENTY),
    per_namespace = fixed(PLENTY, "1d"),
)]
async fn search() -> Result<(), Error> {
    Ok(())
}

#[rate_limited(name = "ingest", window = "5m", per_project = PLENTY, per_client_id = PLENTY, per_namespace = PLENTY, prefetch)]
async fn ingest() -> Result<(), Error> {
    Ok(())
}

#[rate_limited(
    name = "upload",
    window = "5m",
    per(namespace, project) = PLENTY,
    per(namespace, user) = PLENTY,
    per_namespace = PLENTY,
    partition_by = namespace,
)]
async fn upload() -> Result<(), Error> {
    Ok(())
}

/// The same callers, each known by three UUIDs.
pub(crate) fn with_uuids(callers: &[Caller]) -> Vec<Caller> {
    let with_uuids = |caller: &Caller| {
        let mut rng = fastrand::Rng::with_seed(caller.0[0].parse().unwrap());
        Caller(std::array::from_fn(|_| uuid::Uuid::from_u128(rng.u128(..)).to_string()))
    };
    callers.iter().map(with_uuids).collect()
}

/// In random order, so that no table is read in the order it was filled.
pub(crate) fn callers(count: usize, seed: u64) -> Vec<Caller> {
    let mut ids = (0..count).collect::<Vec<_>>();
    fastrand::Rng::with_seed(seed).shuffle(&mut ids);
    ids.into_iter().map(|id| Caller(std::array::from_fn(|_| id.to_string()))).collect()
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs the contestants in turn, once to warm up and then for some rounds. Gives each one's median.
pub(crate) fn race<const N: usize>(mut contestants: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..=ROUNDS).map(|_| contestants.each_mut().map(|run| run())).collect();
    std::array::from_fn(|index| median(rounds[1..].iter().map(|round| round[index]).collect()))
}

pub(crate) fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The nanoseconds that `work` takes for each of its `calls`.
pub(crate) fn time_each(calls: usize, work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_nanos() as f64 / calls as f64
}
