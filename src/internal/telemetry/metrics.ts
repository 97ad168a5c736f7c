// Every metric of the library. A handle is built once for its labels, so an update is a few map look-ups.
import type * as Context from "effect/Context"
import * as Metric from "effect/Metric"

type Labels = Readonly<Record<string, string>>

export interface Handle {
  updateUnsafe(value: number, context: Context.Context<never>): void
  modifyUnsafe(value: number, context: Context.Context<never>): void
}

const PREFIX = "effect_rabbitmq_"
const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, Infinity]

const counter =
  (name: string, description: string) =>
  (attributes: Labels): Handle =>
    Metric.counter(PREFIX + name, { description, attributes, incremental: true })

const gauge =
  (name: string, description: string) =>
  (attributes: Labels): Metric.Gauge<number> =>
    Metric.gauge(PREFIX + name, { description, attributes })

const seconds =
  (name: string, description: string) =>
  (attributes: Labels): Handle =>
    Metric.histogram(PREFIX + name, { description, attributes, boundaries: SECONDS })

type Family = (labels: Labels) => Handle

export const publishes: Family = counter("publishes_total", "Publishes, by destination and outcome")
export const confirmDuration: Family = seconds("confirm_duration_seconds", "Time from a publish to its confirm")
export const deliveries: Family = counter("deliveries_total", "Deliveries, by queue and outcome")
export const handlerDuration: Family = seconds("handler_duration_seconds", "Time that a handler ran")
export const inFlight: Family = gauge("handlers_in_flight", "Handlers that are running")
export const paused: Family = gauge("consumers_paused", "Consumers that are paused, by hand or by their breaker")
export const depth: (labels: Labels) => Metric.Gauge<number> = gauge(
  "queue_depth",
  "Ready messages in a queue or a dead-letter queue"
)
export const reconnects: Family = counter("reconnects_total", "Connections opened in place of a lost one")
export const connected: Family = gauge("connection_up", "1 while the connection is open")
export const blocked: Family = gauge("connection_blocked", "1 while a resource alarm blocks the connection")

export const outboxRows: Family = counter(
  "outbox_rows_total",
  "Rows that a relay tried, by table, destination and outcome"
)
export const outboxBacklog: Family = gauge("outbox_backlog", "Rows that wait to be published")
export const outboxOldestAge: Family = gauge("outbox_oldest_age_seconds", "Age of the oldest row that waits")
export const outboxSetAside: Family = gauge("outbox_set_aside", "Rows that cannot be published, and wait for a person")
export const inboxDuplicates: Family = counter(
  "inbox_duplicates_total",
  "Messages that the inbox acked without running"
)

/** One handle for each outcome, built on first use. */
export const byOutcome = (family: Family, labels: Labels): ((outcome: string) => Handle) => {
  const handles: Record<string, Handle> = {}
  return (outcome) => (handles[outcome] ??= family({ ...labels, outcome }))
}
