//! Servers and PDUs, through Redfish. Only sessions are ever created or deleted.

mod session;
mod survey;

use wattgate_control::Scope;
use wattgate_host::sensor::{Cadence, SensorError, SensorSet};

use crate::Request;
use crate::feed::{Feed, Found, POLITE_PERIOD_S};
use session::{ROOT, Session};
use survey::{Source, Survey};

pub(crate) fn open(request: &Request, interval_s: f64) -> Result<SensorSet, SensorError> {
    let address = request.needed("https://BMC-OR-PDU")?;
    let address =
        if address.contains("://") { address.into() } else { format!("https://{address}") };
    let (options, wanted) = (request.http_options()?, request.scope()?);
    let explain = |error| request.explain(error);
    let (session, logout) = Session::new(&address, options.clone()).map_err(explain)?;
    let url = session.client().url().clone();
    let path = match url.path().trim_end_matches('/') {
        "" | "/redfish" | "/redfish/v1" => ROOT,
        path => path,
    };
    let notes = Vec::from_iter(request.access_note(&url, &options));
    let mut survey = Survey { session: &session, notes };
    let sources = survey.sources(path, wanted).map_err(explain)?;
    let mut notes = survey.notes;
    let Some(first) = sources.first() else {
        return Err(SensorError::Unusable(format!(
            "{url} has no power reading of a chassis or PDU now; add the path of a power sensor to the URL"
        )));
    };
    let scope = wanted.unwrap_or(first.scope);
    let refresh_s = sources.iter().filter_map(|source| source.refresh_s).reduce(f64::max);
    let feed = Feed {
        request,
        name: format!("redfish:{url}"),
        interval_s,
        cadence: Cadence { period_s: POLITE_PERIOD_S, refresh_s },
        plausible_w: if scope == Scope::Rack { 0.0..=1e7 } else { 1.0..=65_534.0 },
    };

    let host = url.authority().to_owned();
    let request = request.clone();
    let mut set = feed.open(move || {
        let read = |source: &Source| {
            let resource = session.get(&source.path).map_err(|error| request.explain(error))?;
            let (id, name) =
                (format!("{host}/{}", source.owner), format!("{} at {}", source.name, source.path));
            let mut found = Found::new(id, name, scope, survey::watts(&resource));
            found.device.limit_w = source.limit_w;
            Ok(found)
        };
        sources.iter().map(read).collect()
    })?;
    set.notes.append(&mut notes);
    set.held.push(Box::new(logout));
    Ok(set)
}
