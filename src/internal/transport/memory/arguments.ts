// Reads the arguments of a queue. Each is either modelled or refused.
import type { Headers, Value } from "../../../Headers.ts"
import * as Table from "../../format/table.ts"
import { inequivalent, invalidArgument, notModelled, resource } from "./replies.ts"

export interface QueueSettings {
  /** By name, as they were declared. */
  readonly declared: Headers
  readonly quorum: boolean
  readonly ttl: number
  readonly deadLetterExchange: string | undefined
  readonly deadLetterKey: string | undefined
  readonly atLeastOnce: boolean
  readonly maxLength: number
  readonly maxBytes: number
  readonly rejectWhenFull: boolean
  readonly deliveryLimit: number
  readonly maxPriority: number
  readonly singleActive: boolean
}

const DEFAULT_DELIVERY_LIMIT = 20

/** A table as the broker would receive it: a copy, with small bigints as numbers and no `undefined`. */
export const received = (table: Headers): Headers => Table.decode(Table.encode(table))

export const queueSettings = (name: string, table: Headers): QueueSettings => {
  const of = resource("queue", name)
  const declared = received(table)
  const unread = new Set(Object.keys(declared))

  const read = <A extends Value>(argument: string, valid: (value: Value) => value is A): A | undefined => {
    const value = declared[argument]
    unread.delete(argument)
    if (value === undefined || valid(value)) return value
    throw invalidArgument(argument, of, `unacceptable value '${String(value)}'`)
  }
  const text = (argument: string): string | undefined => read(argument, (value) => typeof value === "string")
  const integer = (argument: string, min = 0, max = Infinity): number | undefined =>
    read(argument, (n): n is number => typeof n === "number" && Number.isInteger(n) && n >= min && n <= max)
  const choice = (argument: string, ...choices: ReadonlyArray<string>): string | undefined => {
    const value = text(argument)
    if (value === undefined || choices.includes(value)) return value
    throw notModelled(`'${value}' as '${argument}'`, of)
  }

  const type = choice("x-queue-type", "classic", "quorum") ?? "classic"
  const quorum = type === "quorum"
  const misplaced = (
    quorum ? ["x-max-priority"] : ["x-delivery-limit", "x-dead-letter-strategy", "x-quorum-initial-group-size"]
  ).find((argument) => unread.has(argument))
  if (misplaced !== undefined) throw invalidArgument(misplaced, of, `not for queue type rabbit_${type}_queue`)

  const rejectWhenFull = choice("x-overflow", "drop-head", "reject-publish") === "reject-publish"
  const deliveryLimit = integer("x-delivery-limit", -Infinity) ?? DEFAULT_DELIVERY_LIMIT
  const settings: QueueSettings = {
    declared: { ...declared, "x-queue-type": type },
    quorum,
    ttl: integer("x-message-ttl") ?? Infinity,
    deadLetterExchange: text("x-dead-letter-exchange"),
    deadLetterKey: text("x-dead-letter-routing-key"),
    // With drop-head, RabbitMQ falls back to at most once.
    atLeastOnce:
      choice("x-dead-letter-strategy", "at-most-once", "at-least-once") === "at-least-once" && rejectWhenFull,
    maxLength: integer("x-max-length") ?? Infinity,
    maxBytes: integer("x-max-length-bytes") ?? Infinity,
    rejectWhenFull,
    deliveryLimit: quorum && deliveryLimit >= 0 ? deliveryLimit : Infinity,
    maxPriority: integer("x-max-priority", 0, 255) ?? 0,
    singleActive: read("x-single-active-consumer", (value) => typeof value === "boolean") ?? false
  }
  // These place replicas, so on one node they change nothing.
  integer("x-quorum-initial-group-size", 1)
  text("x-queue-leader-locator")

  for (const argument of unread) throw notModelled(`the argument '${argument}'`, of)
  if (settings.deadLetterKey !== undefined && settings.deadLetterExchange === undefined) {
    throw invalidArgument("x-dead-letter-routing-key", of, "routing_key_but_no_dlx_defined")
  }
  return settings
}

/** Throws for the first entry that differs. */
export const assertEquivalent = (of: string, next: Headers, current: Headers): void => {
  for (const name of Object.keys({ ...next, ...current })) {
    if (next[name] !== current[name]) throw inequivalent(name, of, next[name], current[name])
  }
}
