//! The seeded generator.

use std::{collections::HashSet, iter, ops::RangeInclusive};

use fastrand::Rng;
use serde_json::{Value, json};

use super::SamplePod;

const WORDS: [&str; 34] = [
    "api", "auth", "billing", "cache", "cart", "catalog", "checkout", "edge", "export", "feed", "gateway",
    "geo", "image", "index", "ingest", "ledger", "mail", "media", "notify", "order", "payment", "profile",
    "query", "report", "search", "session", "ship", "stock", "sync", "tax", "track", "user", "vault",
    "worker",
];
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const REPLICAS: [usize; 8] = [1, 2, 3, 3, 5, 10, 20, 60];

/// An endless sequence of pods that depends on `seed` alone.
///
/// They come in ReplicaSets of 1 to 60 replicas with one or two containers, spread over 20 namespaces.
pub fn pods(seed: u64) -> impl Iterator<Item = SamplePod> + Send {
    let mut generator = Generator(Rng::with_seed(seed));
    iter::repeat_with(move || generator.replica_set()).flatten()
}

struct Generator(Rng);

impl Generator {
    // Draws are `u32`, because those of `usize` differ between platforms for one seed.
    fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(..choices.len() as u32) as usize]
    }

    fn distinct_words(&mut self, count: RangeInclusive<u32>) -> Vec<&'static str> {
        let mut left = WORDS.to_vec();
        (0..self.number(count)).map(|_| left.swap_remove(self.0.u32(..left.len() as u32) as usize)).collect()
    }

    fn suffix(&mut self, length: usize) -> String {
        (0..length).map(|_| char::from(self.pick(SUFFIX_LETTERS))).collect()
    }

    fn digest(&mut self) -> String {
        format!("{:032x}{:032x}", self.0.u128(..), self.0.u128(..))
    }

    fn uuid(&mut self) -> String {
        let (hex, variant) = (self.digest(), self.pick(&['8', '9', 'a', 'b']));
        format!("{}-{}-4{}-{variant}{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
    }

    fn timestamp(&mut self) -> String {
        let [day, hour, minute, second] = [1..=28, 0..=23, 0..=59, 0..=59].map(|range| self.number(range));
        format!("2026-11-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
    }

    fn container(&mut self, name: &str) -> Container {
        let port = self.number(3000..=9998);
        let probe =
            json!({ "httpGet": { "path": "/healthz", "port": port }, "periodSeconds": self.pick(&[5, 10]) });
        let env = self.distinct_words(2..=12).into_iter().map(|word| {
            let address = format!("http://{word}-{}.svc:{port}", self.suffix(4));
            json!({ "name": format!("{}_URL", word.to_uppercase()), "value": address })
        });
        let env: Vec<_> = env.collect();
        let args = self.distinct_words(1..=4).into_iter().map(|word| format!("--{word}={}", self.suffix(6)));
        let args: Vec<_> = args.collect();
        let image = format!("registry.example.com/{name}:{}.{}.0", self.number(1..=9), self.number(0..=39));
        let (cpu, memory) = (self.number(1..=9) * 100, self.number(1..=8) * 64);
        let spec = json!({
            "name": name,
            "image": image,
            "args": args,
            "env": env,
            "ports": [{ "name": "http", "containerPort": port }],
            "resources": {
                "requests": { "cpu": format!("{cpu}m"), "memory": format!("{memory}Mi") },
                "limits": { "memory": "1Gi" },
            },
            "livenessProbe": probe,
            "readinessProbe": probe,
            "volumeMounts": [{ "name": "config", "mountPath": format!("/etc/{name}") }],
        });
        Container { spec, image_id: format!("{image}@sha256:{}", self.digest()) }
    }

    fn status(&mut self, containers: &[Container]) -> Value {
        let started = self.timestamp();
        let ip = format!("10.{}.{}.{}", self.number(0..=255), self.number(0..=255), self.number(1..=254));
        let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
            .map(|kind| json!({ "type": kind, "status": "True", "lastTransitionTime": started }));
        let statuses = containers.iter().map(|container| {
            json!({
                "name": container.spec["name"],
                "image": container.spec["image"],
                "imageID": container.image_id,
                "containerID": format!("containerd://{}", self.digest()),
                "ready": true,
                "started": true,
                "restartCount": 0,
                "state": { "running": { "startedAt": started } },
            })
        });
        let statuses: Vec<_> = statuses.collect();
        json!({
            "phase": "Running",
            "startTime": started,
            "hostIP": format!("192.168.{}.{}", self.number(0..=3), self.number(1..=254)),
            "podIP": ip,
            "podIPs": [{ "ip": ip }],
            "conditions": conditions,
            "containerStatuses": statuses,
        })
    }

    fn replica_set(&mut self) -> Vec<SamplePod> {
        let app = format!("{}-{}", self.pick(&WORDS), self.pick(&WORDS));
        let template_hash = self.suffix(10);
        let owner = format!("{app}-{template_hash}");
        let names = &[app.as_str(), "proxy"][..self.pick(&[1, 1, 2])];
        let containers: Vec<_> = names.iter().map(|name| self.container(name)).collect();
        let namespace = format!("team-{}", self.number(0..=19));
        let template = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": namespace,
                "generateName": format!("{owner}-"),
                "labels": {
                    "app.kubernetes.io/name": app,
                    "app.kubernetes.io/part-of": self.pick(&WORDS),
                    "app.kubernetes.io/managed-by": "Helm",
                    "pod-template-hash": template_hash,
                },
                "annotations": { "checksum/config": self.digest(), "prometheus.io/scrape": "true" },
                "ownerReferences": [{
                    "apiVersion": "apps/v1",
                    "kind": "ReplicaSet",
                    "name": owner,
                    "uid": self.uuid(),
                    "controller": true,
                    "blockOwnerDeletion": true,
                }],
            },
            "spec": {
                "containers": containers.iter().map(|container| &container.spec).collect::<Vec<_>>(),
                "volumes": [{ "name": "config", "configMap": { "name": format!("{app}-config") } }],
            },
        });

        let replicas = self.pick(&REPLICAS);
        let mut taken = HashSet::new();
        let pods = iter::repeat_with(|| {
            let name = format!("{owner}-{}", self.suffix(5));
            let mut pod = template.clone();
            pod["metadata"]["name"] = name.as_str().into();
            pod["spec"]["nodeName"] = format!("node-{}", self.number(0..=499)).into();
            SamplePod { namespace: namespace.clone(), name, pod, status: self.status(&containers) }
        });
        pods.filter(|pod| taken.insert(pod.name.clone())).take(replicas).collect()
    }
}

struct Container {
    spec: Value,
    image_id: String,
}
