//! Budgets that follow a schedule, a price or a demand-response event.
