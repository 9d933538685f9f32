//! `who-can` and `explain` on 10,000 workloads and 5,000 roles, and on a tenth of that, beside only
//! parsing the same files. Needs GNU time.
//!
//! With `shapes`, it tries unusual worlds of the same size. With `cluster`, it reads a real API
//! server and what kubectl saves of it. `save FOLDER` only writes the files, for a profiler.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a panic is how a benchmark fails"
)]

mod account;
mod cluster;
mod measure;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use futures::{StreamExt, stream};
use measure::{Cost, measure};
use serde_json::{Value, json};
use support::{ControlPlane, Manifest, Scratch, portreeve, repository, tool};

/// The baseline allocates as the program does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ACCOUNT: &str = "111122223333";
const ISSUER: &str = "oidc.eks.eu-west-1.amazonaws.com/id/0123456789ABCDEF0123456789ABCDEF";
const WORKLOADS: usize = 10_000;

const LITERAL: &str = "who-can s3:GetObject arn:aws:s3:::app-20/report.csv";
const WILDCARD: &str = "who-can s3:Put* arn:aws:s3:::app-2*";
const COMMANDS: [(&str, &str); 5] = [
    ("`who-can`, literal", LITERAL),
    ("`who-can`, wildcards", WILDCARD),
    ("`explain`", "explain"),
    ("`explain`, JSON", "explain --format json"),
    ("`explain`, HTML", "explain --format html"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Usual,
    Iamroles,
    AllTrustEveryPod,
    ManyAdministrators,
    AllTrustTheAccount,
    OneChain,
    OneGroup,
    OneNamespace,
}

const UNUSUAL: [(&str, Shape); 6] = [
    ("Every role trusts every pod", Shape::AllTrustEveryPod),
    ("A fifth are administrators", Shape::ManyAdministrators),
    ("A fifth may assume every role", Shape::AllTrustTheAccount),
    ("All roles form one chain", Shape::OneChain),
    ("5,000 bindings to one group", Shape::OneGroup),
    ("One namespace", Shape::OneNamespace),
];

#[derive(Clone, Copy)]
struct World {
    shape: Shape,
    workloads: usize,
}

impl World {
    fn of(shape: Shape) -> Self {
        Self {
            shape,
            workloads: WORKLOADS,
        }
    }

    fn tenth(self) -> Self {
        Self {
            workloads: self.workloads / 10,
            ..self
        }
    }

    fn roles(self) -> usize {
        self.workloads / 2
    }

    fn namespaces(self) -> usize {
        match self.shape {
            Shape::OneNamespace => 1,
            _ => self.workloads / 50,
        }
    }

    fn namespace(self, workload: usize) -> String {
        format!("team-{}", workload % self.namespaces())
    }

    /// The cluster's file comes first. `extension` is its format.
    fn save(self, folder: &Path, extension: &str) -> Vec<PathBuf> {
        let write = |name: &str, text: String| {
            let path = folder.join(format!("{:?}-{}-{name}", self.shape, self.workloads));
            fs::write(&path, text).unwrap();
            path
        };
        let objects = cluster::objects(self);
        let text = match extension {
            "yaml" => serde_saphyr::to_string_multiple(&objects).unwrap(),
            _ => format!(
                "{:#}",
                json!({"apiVersion": "v1", "kind": "List", "items": objects})
            ),
        };
        let mut files = vec![write(&format!("cluster.{extension}"), text)];
        if self.shape != Shape::Iamroles {
            files.push(write("iam.json", format!("{:#}", account::details(self))));
        }
        let associations = account::associations(self).map(|it| format!("{it:#}\n"));
        files.push(write("eks.json", associations.collect()));
        files
    }

    /// A run that skipped part of the work must not count.
    fn check(self, arguments: &str, output: &str) {
        let all = self.workloads;
        if arguments == LITERAL {
            // The role that trusts every pod may read every bucket.
            assert!(output.contains(&format!("Of what was seen, {all} workloads")));
        } else if arguments == WILDCARD {
            assert!(output.contains("allows s3:PutObject on arn:aws:s3:::app-20/"));
        } else if arguments.ends_with("json") {
            let explanation: Value = serde_json::from_str(output).unwrap();
            let workloads = explanation["workloads"].as_array().unwrap();
            let having = |field: &str| workloads.iter().filter(|it| it[field] != json!([])).count();
            let counts = ["findings", "roles", "exceptions"].map(having);
            assert_eq!(counts, [all, all, all / 20]);
            assert_ne!(explanation["fixFirst"], json!([]));
        } else if arguments.ends_with("html") {
            // Its data is compressed, and takes more than this for each workload.
            assert!(output.ends_with("</html>\n") && output.len() > 100 * all);
        } else {
            assert!(output.contains(&format!("app-{}", all - 1)));
        }
    }

    fn run(self, mut command: Command, arguments: &str, files: &[PathBuf]) -> Cost {
        command.args(arguments.split(' '));
        command.args(["--account", ACCOUNT, "--oidc-issuer"]);
        command.arg(format!("https://{ISSUER}"));
        for file in files {
            command.arg("--file").arg(file);
        }
        let (cost, output) = measure(&command);
        self.check(arguments, &output);
        cost
    }
}

/// The baseline: every document as a value, with the libraries that the program uses.
fn parse(files: &[&str]) {
    for file in files {
        let text = fs::read_to_string(file).unwrap();
        let values: Vec<Value> = if file.ends_with(".yaml") {
            let documents = text.split("\n---\n").map(serde_saphyr::from_str);
            documents.map(Result::unwrap).collect()
        } else {
            let documents = serde_json::Deserializer::from_str(&text).into_iter();
            documents.map(Result::unwrap).collect()
        };
        // Freeing the values is no part of parsing.
        std::mem::forget(std::hint::black_box(values));
    }
}

fn baseline(files: &[PathBuf]) -> Cost {
    let mut command = Command::new(std::env::current_exe().unwrap());
    measure(command.arg("parse").args(files)).0
}

fn megabytes(files: &[PathBuf]) -> u64 {
    let sizes = files.iter().map(|it| it.metadata().unwrap().len());
    sizes.sum::<u64>() / 1_000_000
}

fn print_head(last: &str) {
    println!("| Input | Command | Wall | CPU | CPU ÷ parsing | Peak memory | Output |{last}");
    println!("|{}", "---|".repeat(7 + last.matches('|').count()));
}

fn compare(label: &str, world: World, extension: &str, commands: &[(&str, &str)]) {
    let folder = Scratch::create();
    let [files, fewer] = [world, world.tenth()].map(|it| it.save(&folder.join(""), extension));
    let parsing = baseline(&files);
    let print = |input: &str, command: &str, cost: Cost, tenth: Cost| {
        let (cost, tenth) = (cost.beside(parsing), tenth.in_short());
        println!("| {input} | {command} | {cost} | {tenth} |");
    };
    let input = format!("{label}, {} MB", megabytes(&files));
    print(&input, "Only parsing", parsing, baseline(&fewer));
    for (name, arguments) in commands {
        let cost = world.run(portreeve(), arguments, &files);
        let tenth = world.tenth().run(portreeve(), arguments, &fewer);
        print("", name, cost, tenth);
    }
}

#[tokio::main]
async fn read_cluster() {
    let (world, folder) = (World::of(Shape::Iamroles), Scratch::create());
    let is_namespace = |object: &Value| object["kind"] == "Namespace";
    let (namespaces, objects): (Vec<_>, Vec<_>) =
        cluster::objects(world).into_iter().partition(is_namespace);
    eprintln!("loading {} objects into an API server", objects.len());
    let plane = ControlPlane::start().await;
    let mut first = repository("crds/iamroles.iammanager.keikoproj.io.yaml").objects();
    first.extend(repository("tests/e2e/explain/exceptions-crd.yaml").objects());
    first.extend(namespaces);
    plane.apply(json!(first)).await.unwrap();
    let create = async |mut object: Value| {
        // As `kubectl apply` leaves it.
        object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
            object.to_string().into();
        drop(plane.create(object).await.unwrap());
    };
    stream::iter(objects).for_each_concurrent(16, create).await;

    let mut kubectl = tool("kubectl");
    kubectl.env("KUBECONFIG", plane.kubeconfig());
    kubectl
        .args(["get", "--all-namespaces", "--output=json"])
        .arg(
            "namespaces,deployments,serviceaccounts,roles,rolebindings,clusterroles,\
         clusterrolebindings,iamroles,policyexceptions",
        );
    let (fetching, dump) = measure(&kubectl);
    let files = [folder.write("dump.json", dump)];
    let (parsing, commands) = (baseline(&files), [COMMANDS[0], COMMANDS[3]]);
    let print = |input: &str, name: &str, cost: Cost| {
        println!("| {input} | {name} | {} |", cost.beside(parsing));
    };
    print_head("");
    print("An API server", "`kubectl get -o json`", fetching);
    for (name, arguments) in commands {
        let mut command = portreeve();
        command.env("KUBECONFIG", plane.kubeconfig());
        print("", name, world.run(command, arguments, &[]));
    }
    let input = format!("What kubectl saved, {} MB", megabytes(&files));
    print(&input, "Only parsing", parsing);
    for (name, arguments) in commands {
        print("", name, world.run(portreeve(), arguments, &files));
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let (usual, iamroles) = (World::of(Shape::Usual), World::of(Shape::Iamroles));
    match arguments[..] {
        ["parse", ref files @ ..] => parse(files),
        ["cluster"] => read_cluster(),
        ["save", folder] => {
            for shape in UNUSUAL.map(|it| it.1) {
                World::of(shape).save(folder.as_ref(), "json");
            }
            for world in [usual, iamroles, usual.tenth(), iamroles.tenth()] {
                world.save(folder.as_ref(), "json");
                world.save(folder.as_ref(), "yaml");
            }
        }
        ["shapes"] => {
            print_head(" A tenth |");
            for (label, shape) in UNUSUAL {
                compare(label, World::of(shape), "json", &[COMMANDS[0], COMMANDS[2]]);
            }
        }
        _ => {
            let fewer = [COMMANDS[0], COMMANDS[3]];
            print_head(" A tenth |");
            compare("YAML and an account", usual, "yaml", &COMMANDS);
            compare("JSON and an account", usual, "json", &COMMANDS);
            compare("YAML with Iamroles", iamroles, "yaml", &fewer);
            compare("JSON with Iamroles", iamroles, "json", &fewer);
        }
    }
}
