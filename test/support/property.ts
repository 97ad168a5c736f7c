import { it } from "@effect/vitest"
import { Arbitrary, Schema } from "effect"
import { Decimal, type Headers, type Value } from "effect-rabbitmq/Headers"

/** A seeded property test over named inputs. */
export const property = <const Inputs extends Record<string, Arbitrary.Arbitrary<unknown>>>(
  name: string,
  inputs: Inputs,
  check: (values: { [K in keyof Inputs]: Inputs[K] extends Arbitrary.Arbitrary<infer A> ? A : never }) => void
): void => it.prop(name, inputs, (values) => void check(values as never), { arbitrary: { seed: name, runs: 200 } })

export const whole = (minimum: number, maximum: number) =>
  Arbitrary.schema(Schema.Int.check(Schema.isBetween({ minimum, maximum })))

export const among = <const A>(...values: ReadonlyArray<A>) =>
  Arbitrary.map(whole(0, values.length - 1), (index) => values[index] as A)

export const anyOf = <A>(...choices: ReadonlyArray<Arbitrary.Arbitrary<A>>) =>
  Arbitrary.flatMap(among(...choices), (choice) => choice)

export const listOf = <A>(item: Arbitrary.Arbitrary<A>, maxLength: number) =>
  Arbitrary.flatMap(whole(0, maxLength), (length) => Arbitrary.array(item, { minLength: length, maxLength: length }))

/** Up to 40 characters, of every width in UTF-8, control characters among them. */
export const text = Arbitrary.map(listOf(among(...'az09 -"\\\n\r\0\x1b\x7f\x85é€\u2028\u202e😀'), 40), (characters) =>
  characters.join("")
)

export const bytes = Arbitrary.map(listOf(whole(0, 255), 40), (octets) => Buffer.from(octets))

const scalar = anyOf<Value>(
  text,
  bytes,
  among<Value>(null, true, false, 0.5, -1e300, 2 ** 31, -(2 ** 31), 2n ** 63n - 1n, -(2n ** 63n)),
  whole(-70_000, 70_000),
  whole(Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
  Arbitrary.map(whole(0, 1e9), (low) => 2n ** 60n + BigInt(low)),
  Arbitrary.map(whole(0, 2 ** 33), (seconds) => new Date(seconds * 1000)),
  Arbitrary.map(Arbitrary.all([whole(0, 2 ** 32 - 1), whole(0, 255)]), (both) => new Decimal(...both))
)

const tableOf = (value: Arbitrary.Arbitrary<Value>): Arbitrary.Arbitrary<Headers> =>
  Arbitrary.map(listOf(Arbitrary.all([text, value]), 5), Object.fromEntries)

const nested = (value: Arbitrary.Arbitrary<Value>) => anyOf<Value>(scalar, scalar, listOf(value, 3), tableOf(value))

/** Header tables with every type of value, up to three levels deep. */
export const headers = tableOf(nested(nested(scalar)))
