//! A made-up workload: pods that start, share a load, restart, hang and vanish. It knows nothing of
//! the core, and so is the truth that decisions are held against.

/// What a pod at exactly its target reads.
pub const TARGET: f64 = 10.0;
/// The requests a second that fill a pod, and their tokens.
pub const CAPACITY: f64 = 5.0;
pub const PROMPT: f64 = 1000.0;
pub const OUTPUT: f64 = 100.0;
/// Clients give up rather than queue behind more than this.
const LONGEST_QUEUE: f64 = 600.0;

#[derive(Clone, Debug)]
pub struct World {
    pub now: f64,
    pub replicas: u32,
    /// In replicas' worth.
    pub load: f64,
    pub startup: f64,
    /// Without a readiness probe, a pod is Ready while its model loads.
    pub probes: bool,
    pub pods: Vec<Pod>,
    created: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub id: u64,
    pub serves_from: f64,
    /// It fails its probe until then, whatever it serves.
    pub unready_until: f64,
    /// Scrapes time out until then, whatever it serves.
    pub mute_until: f64,
    /// Its node is gone until then.
    pub vanished_until: f64,
    /// It takes no load until then, and goes on showing its last page.
    pub hung_until: f64,
    /// The kubelet or the scheduler says so until then.
    pub restarting_until: f64,
    pub failing_until: f64,
    pub unplaced_until: f64,
    pub been_ready: bool,
    pub has_served: bool,
    /// A scrape of it has succeeded since it was first Ready, which a new controller would presume too.
    pub heard: bool,
    pub page: Page,
}

/// What a pod's metrics show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    /// Its share of the load, with `TARGET` for one replica's worth.
    pub gauge: f64,
    pub running: f64,
    pub waiting: f64,
    /// Since the engine started.
    pub requests: f64,
    pub late: f64,
}

impl World {
    pub fn new(replicas: u32, load: f64, startup: f64) -> Self {
        let mut world =
            Self { now: 0.0, replicas: 0, load, startup: 0.0, probes: true, pods: Vec::new(), created: 0 };
        world.scale(replicas);
        world.startup = startup;
        world.advance(2.0);
        world
    }

    pub fn serves(&self, pod: &Pod) -> bool {
        self.is_up(pod) && self.now >= pod.hung_until
    }

    /// Its server listens.
    pub fn is_up(&self, pod: &Pod) -> bool {
        self.now >= pod.serves_from.max(pod.vanished_until)
    }

    pub fn is_ready(&self, pod: &Pod) -> bool {
        let is_running = self.now >= pod.vanished_until.max(pod.failing_until).max(pod.unplaced_until);
        is_running && (self.is_up(pod) || !self.probes) && self.now >= pod.unready_until
    }

    pub fn answers(&self, pod: &Pod) -> bool {
        self.is_up(pod) && self.now >= pod.mute_until
    }

    /// Removes pods as a ReplicaSet does: those that are not Ready, and then the newest.
    pub fn scale(&mut self, replicas: u32) {
        self.replicas = replicas;
        while self.pods.len() < replicas as usize {
            self.created += 1;
            self.pods.push(Pod { id: self.created, serves_from: self.now + self.startup, ..Pod::default() });
        }
        while self.pods.len() > replicas as usize {
            let unready = self.pods.iter().rposition(|pod| !self.is_ready(pod));
            self.pods.remove(unready.unwrap_or(self.pods.len() - 1));
        }
    }

    pub fn restart(&mut self, index: usize, seconds: f64) {
        let (pod, until) = (&mut self.pods[index], self.now + seconds);
        let until = until.max(pod.failing_until).max(pod.unplaced_until);
        (pod.serves_from, pod.restarting_until, pod.page) = (until, until, Page::default());
    }

    /// The pod is in a crash loop for that long, and then starts.
    pub fn crash(&mut self, index: usize, seconds: f64) {
        self.restart(index, seconds + self.startup);
        (self.pods[index].failing_until, self.pods[index].unplaced_until) = (self.now + seconds, 0.0);
    }

    /// As Kubernetes does five minutes after a node is lost: its pods go, and their ReplicaSet makes new ones.
    pub fn evict(&mut self) {
        self.pods.retain(|pod| self.now >= pod.vanished_until);
        self.scale(self.replicas);
    }

    pub fn advance(&mut self, seconds: f64) {
        self.now += seconds;
        let share = self.load / self.pods.iter().filter(|pod| self.serves(pod)).count() as f64;
        for index in 0..self.pods.len() {
            let (ready, serves) = (self.is_ready(&self.pods[index]), self.serves(&self.pods[index]));
            let pod = &mut self.pods[index];
            (pod.been_ready, pod.has_served) = (pod.been_ready || ready, pod.has_served || serves);
            if serves {
                pod.page.serve(share, seconds);
            }
        }
    }
}

impl Page {
    fn serve(&mut self, share: f64, seconds: f64) {
        let asked = self.waiting + share * CAPACITY * seconds;
        let served = asked.min(CAPACITY * seconds);
        self.gauge = share * TARGET;
        self.waiting = (asked - served).min(LONGEST_QUEUE);
        self.requests += served;
        self.late += if self.waiting > 2.0 * CAPACITY { served } else { 0.0 };
        // A step takes 11 ms beside its tokens, and a full pod runs a batch of 64.
        let fullness = served / seconds / CAPACITY;
        let stepping = 0.011 * OUTPUT * CAPACITY;
        self.running = stepping * fullness / (1.0 - (1.0 - stepping / 64.0) * fullness);
    }
}
