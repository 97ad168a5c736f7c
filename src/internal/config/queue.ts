// A queue's name and options from the environment, over those of the code.
import type * as Config from "effect/Config"
import type * as WorkQueue from "../../WorkQueue.ts"
import { InvalidOption } from "../../BrokerError.ts"
import { settingsOf } from "../format/definition.ts"
import { LONGEST_RETRY_SUFFIX } from "../format/delays.ts"
import * as Durations from "./durations.ts"
import { fromVariables, lookUp } from "./environment.ts"
import * as Values from "./values.ts"

const variables = ["RABBITMQ_QUEUE", "RABBITMQ_EXCHANGE", "RABBITMQ_RETRY_DELAYS", "RABBITMQ_RETRY_JITTER"]

/** Puts a value alone through a definition's own checks, so that their refusal names the variable. */
const vetted =
  <A>(parse: Values.Parser<A>, define: (value: A) => unknown, example: string): Values.Parser<A> =>
  (text, variable, raw) => {
    const value = parse(text, variable, raw)
    try {
      define(value)
      return value
    } catch (error) {
      if (!(error instanceof InvalidOption)) throw error
      throw Values.malformed(variable, `${error.message.slice(error.message.indexOf(": ") + 2)}. Change it`, example)
    }
  }

/** `docker run --env-file` keeps a comment after a value, and the library would declare a name with that in it. */
const declaredName =
  (example: string, reserved: number): Values.Parser<string> =>
  (text, variable, raw) => {
    if (/\s#/.test(text)) throw Values.malformed(variable, "it ends in a comment. Give the name alone", example)
    return Values.name(example, reserved)(text, variable, raw)
  }

const queueName = (external: boolean): Values.Parser<string> =>
  vetted(declaredName("image_resize", LONGEST_RETRY_SUFFIX), (name) => settingsOf(name, {}, external), "image_resize")

const ladder = vetted(Durations.ladder, (delays) => settingsOf("any", { retry: { delays } }, false), "5s,15s,1m")

export const queueConfig = <Bodies>(
  { external = false, name: fallback, prefix, ...code }: WorkQueue.ConfigOptions,
  bodies: () => Bodies
): Config.Config<WorkQueue.Any & Bodies> =>
  fromVariables(prefix, variables, (levels) => {
    const name = lookUp(levels, "RABBITMQ_QUEUE", queueName(external)) ?? fallback
    if (name === undefined) {
      const variable = `${levels[0]?.prefix}RABBITMQ_QUEUE`
      throw Values.malformed(variable, "it is not set, and the code gives no name. Name the queue", "image_resize")
    }
    const delays = lookUp(levels, "RABBITMQ_RETRY_DELAYS", ladder)
    const retry = {
      delays: delays ?? code.retry?.delays,
      maxRetries: delays?.length === 0 ? 0 : code.retry?.maxRetries,
      jitter: lookUp(levels, "RABBITMQ_RETRY_JITTER", Values.fraction) ?? code.retry?.jitter
    }
    const exchange = lookUp(levels, "RABBITMQ_EXCHANGE", declaredName("jobs", "_dlx".length)) ?? code.exchange
    return { ...settingsOf(name, { ...code, exchange, retry }, external), ...bodies() }
  })
