// Checks a queue's options and fills in their defaults.
import type * as WorkQueue from "../../WorkQueue.ts"
import * as Check from "../options.ts"
import { MAX_ITEMS } from "../packing/format.ts"
import { LONGEST_RETRY_SUFFIX } from "./delays.ts"
import { layoutOf, nameOf } from "./layout.ts"
import { MAX_INT32, MAX_TTL_MILLIS } from "./limits.ts"
import { matchesTopic } from "./topic.ts"

const DEFAULT_DELAYS = [10_000, 60_000, 600_000]
const MAX_DELAYS = 100

const retryOf = (options: WorkQueue.RetryOptions = {}): WorkQueue.Any["retry"] => {
  const inputs = options.delays ?? DEFAULT_DELAYS
  if (!Array.isArray(inputs) || inputs.length > MAX_DELAYS) {
    throw Check.invalid("retry.delays", `expected a list of at most ${MAX_DELAYS} durations`)
  }
  const delays = inputs.map((delay, index) => Check.millis(`retry.delays[${index}]`, delay, 0, MAX_TTL_MILLIS))
  const maxRetries = Check.integer("retry.maxRetries", options.maxRetries ?? delays.length, 0, MAX_INT32)
  if (maxRetries > 0 && delays.length === 0) throw Check.invalid("retry.maxRetries", "a retry needs a delay")
  return { delays, maxRetries, jitter: Check.fraction("retry.jitter", options.jitter ?? 0) }
}

const checkBinding = (binding: WorkQueue.BindingOptions, index: number): WorkQueue.BindingOptions => {
  const field = `bindings[${index}]`
  const { exchange, headers, keys, match } = binding
  const type = typeof exchange === "string" ? undefined : exchange.type
  if (typeof exchange === "string") Check.name(`${field}.exchange`, exchange)
  if (keys !== undefined && !Array.isArray(keys)) throw Check.invalid(`${field}.keys`, "expected a list of keys")
  if (keys?.length === 0 || (keys === undefined && (type === "direct" || type === "topic"))) {
    throw Check.invalid(`${field}.keys`, "without a key no message would arrive")
  }
  for (const key of keys ?? []) Check.shortString(`${field}.keys`, key)
  if (headers !== undefined && type !== undefined && type !== "headers") {
    throw Check.invalid(`${field}.headers`, `a ${type} exchange does not route by headers`)
  }
  Check.table(`${field}.headers`, headers ?? {})
  Check.oneOf(`${field}.match`, match ?? "all", ["all", "any"])
  return binding
}

const deadLetterOf = (input: WorkQueue.Options["deadLetter"] = {}): WorkQueue.DeadLetterOptions => {
  if (typeof input === "string") return { [Check.oneOf("deadLetter", input, ["annotated", "policy"])]: true }
  if (input.queue !== undefined) Check.name("deadLetter.queue", input.queue)
  if (typeof input.exchange === "string" && input.exchange !== "") Check.name("deadLetter.exchange", input.exchange)
  Check.shortString("deadLetter.routingKey", input.routingKey)
  if (input.policy && (input.annotated || input.exchange !== undefined || input.routingKey !== undefined)) {
    throw Check.invalid("deadLetter.policy", "the policy decides the route, and the broker adds no annotation")
  }
  if (input.routingKey !== undefined && input.exchange === undefined) {
    throw Check.invalid("deadLetter.routingKey", "it needs deadLetter.exchange")
  }
  return input
}

/** Arguments that an option of the definition stands for. */
const optionFor: Readonly<Record<string, string>> = {
  "x-queue-type": "type",
  "x-dead-letter-exchange": "deadLetter.exchange",
  "x-dead-letter-routing-key": "deadLetter.routingKey",
  "x-single-active-consumer": "singleActiveConsumer"
}

/** Arguments that the guarantees of a quorum queue rest on. */
const fixedOnQuorum: ReadonlySet<string> = new Set(["x-dead-letter-strategy", "x-overflow", "x-delivery-limit"])

const checkArguments = (queue: WorkQueue.Any): void => {
  for (const [name, value] of Object.entries(queue.arguments)) {
    const field = `arguments["${name}"]`
    if (Object.hasOwn(optionFor, name)) throw Check.invalid(field, `use the option ${optionFor[name]}`)
    const quorum = queue.type === "quorum" && queue.layout === "standard"
    if (quorum && fixedOnQuorum.has(name) && value !== "reject-publish") {
      throw Check.invalid(field, "the library sets it, since another value could lose messages")
    }
    if (quorum && name === "x-max-priority") throw Check.invalid(field, 'it needs type: "classic"')
  }
}

const packingOf = (input: WorkQueue.Options["packing"] = false): WorkQueue.Any["packing"] => {
  if (input === false) return undefined
  const { maxBytes = 64 * 1024, maxItems = 64 } = input === true ? {} : input
  return {
    maxItems: Check.integer("packing.maxItems", maxItems, 1, MAX_ITEMS),
    maxBytes: Check.integer("packing.maxBytes", maxBytes, 1, 4 * 1024 * 1024)
  }
}

const checkTogether = (queue: WorkQueue.Any, options: WorkQueue.Options): void => {
  if (!queue.external && queue.name.startsWith("amq.")) throw Check.invalid("name", 'RabbitMQ reserves "amq."')
  if (queue.packing !== undefined && queue.deadLetter.policy) {
    throw Check.invalid("packing", "a policy can dead-letter only a whole pack, never one item")
  }
  if (queue.layout !== "indexed") return
  if (!queue.exchange) throw Check.invalid("exchange", "the indexed layout needs the name of its exchange")
  if (options.type === "quorum") throw Check.invalid("type", "the indexed layout declares no queue type")
}

/** A dead letter that came back would fail again, for ever. */
const checkDeadEnd = (queue: WorkQueue.Any): void => {
  const { bindings, deadLetter, name } = queue
  if (deadLetter.queue === undefined && deadLetter.exchange === undefined) return
  const leadsHome = (target: string): boolean =>
    target.startsWith(name) && /^(_retry_\d+(ms|s|m|h)?)?$/.test(target.slice(name.length))
  const { deadLetterQueue, deadLetters, entry, home } = layoutOf(queue)
  if (leadsHome(deadLetterQueue)) {
    throw Check.invalid("deadLetter.queue", "it is the queue itself, or one of its retry queues")
  }
  if (deadLetters === undefined) return
  const { exchange, routingKey } = deadLetters
  const subscribed = bindings.some(
    (binding) =>
      nameOf(binding.exchange) === exchange && (binding.keys?.some((key) => matchesTopic(key, routingKey)) ?? true)
  )
  if (subscribed || (["", home.exchange, entry.exchange].includes(exchange) && leadsHome(routingKey))) {
    throw Check.invalid("deadLetter.routingKey", "through that exchange it leads back to the queue")
  }
  if (exchange === "" && routingKey !== deadLetterQueue && deadLetter.declare !== false) {
    throw Check.invalid("deadLetter.routingKey", "the default exchange routes by a queue's name. Use deadLetter.queue")
  }
}

export const settingsOf = (name: string, options: WorkQueue.Options, external: boolean): WorkQueue.Any => {
  const layout = Check.oneOf("layout", options.layout ?? "standard", ["standard", "indexed"])
  const queue: WorkQueue.Any = {
    _tag: "WorkQueue",
    name: Check.name("name", name, LONGEST_RETRY_SUFFIX),
    external,
    type: Check.oneOf("type", options.type ?? (layout === "indexed" ? "classic" : "quorum"), ["quorum", "classic"]),
    layout,
    exchange: options.exchange ? Check.name("exchange", options.exchange, "_dlx".length) : options.exchange,
    retry: retryOf(options.retry),
    bindings: (options.bindings ?? []).map(checkBinding),
    deadLetter: deadLetterOf(options.deadLetter),
    arguments: Check.table("arguments", options.arguments ?? {}),
    singleActiveConsumer: options.singleActiveConsumer ?? false,
    declare: options.declare ?? true,
    onSchemaMismatch: Check.oneOf("onSchemaMismatch", options.onSchemaMismatch ?? "deadLetter", [
      "deadLetter",
      "retry"
    ]),
    packing: packingOf(options.packing)
  }
  checkArguments(queue)
  checkTogether(queue, options)
  checkDeadEnd(queue)
  return queue
}
