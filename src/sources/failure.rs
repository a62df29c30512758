//! Why a pod or an endpoint gave no value. No text from a reply's body is ever part of the message.

use crate::cluster::Trouble;
use crate::core::Gap;
use crate::metrics::{Absence, PageError, orca::ReportError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Absent(#[from] Absence),
    #[error(transparent)]
    Page(#[from] PageError),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(transparent)]
    Cluster(#[from] Trouble),
    #[error("no complete reply in time; raise timeout if the server is only slow")]
    Timeout,
    #[error("no connection was accepted in time; check the pod's node, and any network policy")]
    ConnectTimeout,
    #[error("connection failed: no route to it")]
    Unreachable,
    #[error("connection refused; check the port")]
    Refused,
    #[error("connection failed: {0}")]
    Connection(String),
    #[error("TLS failed: {0}; check protocolType and tls")]
    Tls(String),
    #[error("HTTP {0}{hint}", hint = status_hint(*.0))]
    Status(u16),
    #[error("the reply is larger than the limit of {0} MiB")]
    TooLarge(usize),
    #[error("the reply is not {0}")]
    Malformed(&'static str),
    #[error("redirect refused: it leads {0}")]
    Redirect(&'static str),
    #[error(
        "{0} is a loopback, link-local or unspecified address; an admin can allow it with --allow-endpoint"
    )]
    Guarded(std::net::IpAddr),
    #[error("the controller is out of open files; raise its limit")]
    OpenFiles,
    #[error("the pod has no address")]
    NoAddress,
    #[error("the pod has no container port {0}; set port to a number")]
    NoPort(String),
    #[error("the probe is still waiting in the engine's queue")]
    ProbePending,
    #[error("it has yet to be read, under this source's interval and timeout")]
    NotPolled,
    #[error("the name has more than {0} addresses; add them up in Prometheus, and use a prometheus source")]
    TooManyAddresses(usize),
    #[error("the reply has no endpoint-load-metrics header; the engine may be too old for ORCA")]
    NoReport,
    #[error("the metrics API has no value for it")]
    NotReported,
    #[error(
        "a container requests no {0}, so there is no percentage; set requests, or give targetValue a unit"
    )]
    NoRequest(String),
    #[error("the result is empty; if that means no load, write `absent: zero`")]
    EmptyResult,
    /// `detail` is the server's own text: for logs and the command line, never for a status.
    #[error("the query failed ({kind}); `inferscale explain` shows the server's message")]
    Query { kind: &'static str, detail: String },
    #[error(
        "the result may be partial, so it can only add replicas; `inferscale explain` shows what the server said"
    )]
    Partial { detail: String },
}

fn status_hint(code: u16) -> &'static str {
    match code {
        401 | 403 => "; check bearerTokenSecretRef, basicAuthSecretRef or headers",
        404 | 405 => "; check path",
        _ => "",
    }
}

impl Failure {
    pub const WAITING: &str = "WaitingForSamples";

    /// The condition reason, and the `cause` label of the error counter.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Absent(Absence::NotFound(_) | Absence::NoSeriesMatch)
            | Self::NotReported
            | Self::NoReport => "MetricNotFound",
            Self::Absent(Absence::NotANumber | Absence::Negative | Absence::NoBuckets) => "UnusableValue",
            Self::Absent(Absence::FirstSample) | Self::ProbePending | Self::NotPolled => Self::WAITING,
            Self::Absent(Absence::NotMetrics) | Self::Report(_) | Self::Malformed(_) => "MalformedReply",
            Self::Page(_)
            | Self::TooLarge(_)
            | Self::TooManyAddresses(_)
            | Self::Absent(Absence::TooManyBounds(_)) => "ReplyTooLarge",
            Self::Cluster(trouble) => trouble.reason,
            Self::Timeout | Self::ConnectTimeout => "ScrapeTimeout",
            Self::Refused | Self::Unreachable | Self::Connection(_) | Self::NoAddress => "ConnectionFailed",
            Self::Tls(_) => "TlsFailed",
            Self::Status(_) => "HttpError",
            Self::Redirect(_) => "RedirectRefused",
            Self::Guarded(_) => "EndpointRefused",
            Self::OpenFiles => "OpenFileLimit",
            Self::NoPort(_) => "PortNotFound",
            Self::NoRequest(_) => "NoResourceRequest",
            Self::EmptyResult => "EmptyResult",
            Self::Query { .. } => "QueryFailed",
            Self::Partial { .. } => "PartialResult",
        }
    }

    /// Whether something is wrong, and a value is not simply on its way.
    pub fn is_fault(&self) -> bool {
        self.reason() != Self::WAITING
    }

    /// The server's own words, where it had any.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Query { detail, .. } | Self::Partial { detail } => Some(detail),
            _ => None,
        }
    }

    pub(super) fn gap(&self) -> Gap {
        match self {
            _ if !self.is_fault() => Gap::Pending,
            // A server that is too busy to answer still accepts connections.
            Self::Refused
            | Self::ConnectTimeout
            | Self::Unreachable
            | Self::Status(503)
            | Self::NoAddress => Gap::Refusing,
            _ => Gap::Unknown,
        }
    }

    /// Classifies an error from a socket, TLS or HTTP library by the causes under it.
    pub(super) fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        use std::io::{Error, ErrorKind};
        let mut cause = error;
        loop {
            let io = cause.downcast_ref::<Error>();
            let errno = io.and_then(rustix::io::Errno::from_io_error);
            if let Some(failure) = cause.downcast_ref::<Self>() {
                return failure.clone();
            } else if let Some(tls) = cause.downcast_ref::<rustls::Error>() {
                return Self::Tls(crate::text::clip(&tls.to_string(), 160));
            } else if io.is_some_and(|io| io.kind() == ErrorKind::ConnectionRefused) {
                return Self::Refused;
            } else if io.is_some_and(|io| {
                matches!(io.kind(), ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)
            }) {
                return Self::Unreachable;
            } else if matches!(errno, Some(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE)) {
                return Self::OpenFiles;
            }
            // An `io::Error` hides what it wraps from `source`.
            let wrapped =
                io.and_then(Error::get_ref).map(|inner| inner as &(dyn std::error::Error + 'static));
            match wrapped.or_else(|| cause.source()) {
                Some(next) => cause = next,
                None => return Self::Connection(crate::text::clip(&cause.to_string(), 160)),
            }
        }
    }
}
