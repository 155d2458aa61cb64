"""The model-written families that the ranking is tuned on. They come in pairs that look alike and are solved otherwise."""

import math

from .pattern import Pattern


def _family(name: str, wordings: list[str], names: str, printed: str, *ranges: tuple[int, int]) -> Pattern:
    slots = ", ".join(f"{{{index}}}" for index in range(len(ranges)))
    program = "import math\n" * ("math." in printed) + f"{names} = {slots}\nprint({printed})"
    key = eval(f"lambda {names}: {printed}", {"math": math})
    return Pattern(name, wordings[0], wordings[1:], program, key, ranges)


TUNING = (
    _family(
        "handshakes",
        [
            "At a party of {0} guests, everyone shakes hands with everyone else once. How many handshakes are there?",
            "Each of {0} delegates at a meeting shakes the hand of every other delegate. Count the handshakes.",
            "In a league of {0} teams, every pair plays one match. How many matches are played?",
            "At a dinner of {0} friends, everyone clinks glasses with everyone else once. How many clinks are there?",
        ],
        "guests",
        "guests * (guests - 1) // 2",
        (12, 200),
    ),
    _family(
        "gifts",
        [
            "At a party of {0} guests, everyone gives a gift to everyone else. How many gifts are given?",
            "Each of {0} classmates sends a card to every other classmate. Count the cards.",
            "In a club of {0} members, every member gives each of the others a present. How many presents is that?",
            "At a reunion of {0} cousins, everyone writes a note to everyone else. How many notes are written?",
        ],
        "guests",
        "guests * (guests - 1)",
        (12, 200),
    ),
    _family(
        "posts",
        [
            "A straight fence is {0} metres long, with a post at its start and then every {1} metres. How many posts are there?",
            "Trees are planted every {1} feet along a road of {0} feet, beginning at one end. Count the trees.",
            "Nina puts a flag at the start of a {0} m track and another every {1} m. How many flags does she use?",
            "A straight path is {0} yards long, with a lamp at its start and then every {1} yards. How many lamps are there?",
        ],
        "length, gap",
        "length // gap + 1",
        (100, 900),
        (3, 12),
    ),
    _family(
        "perimeter",
        [
            "A field is {0} metres long and {1} metres wide. How many metres of fence go around it?",
            "Find the perimeter of a rectangle with sides {0} and {1}.",
            "Leo frames a picture of {0} cm by {1} cm. What length of wood does he need for all four sides?",
            "A garden is {0} feet long and {1} feet wide. How many feet of hedge go around it?",
        ],
        "length, width",
        "2 * (length + width)",
        (30, 200),
        (11, 29),
    ),
    _family(
        "tiles",
        [
            "A floor is {0} cm long and {1} cm wide. What is the side of the largest square tile that covers it exactly?",
            "Two ribbons of {0} and {1} inches are cut into equal pieces with nothing left. How long can a piece be at most?",
            "Find the greatest common divisor of {0} and {1}.",
            "A wall is {0} inches long and {1} inches high. What is the side of the biggest square panel that fits it exactly?",
        ],
        "length, width",
        "math.gcd(length, width)",
        (100, 900),
        (60, 400),
    ),
    _family(
        "squares in a grid",
        [
            "How many squares of any size are in a grid of {0} by {1} cells?",
            "A board has {0} rows and {1} columns. Count all the squares on it, large and small.",
            "Zoe draws a {0} x {1} grid. How many squares of all sizes can she find?",
            "How many squares of every size does a chessboard of {0} by {1} fields contain?",
        ],
        "rows, columns",
        "sum((rows - k) * (columns - k) for k in range(min(rows, columns)))",
        (5, 20),
        (5, 20),
    ),
    _family(
        "rectangles in a grid",
        [
            "How many rectangles of any size are in a grid of {0} by {1} cells?",
            "A board has {0} rows and {1} columns. Count all the rectangles that its lines form.",
            "Max draws a {0} x {1} grid. How many rectangles can he find in it?",
            "How many rectangles of every size does a chessboard of {0} by {1} fields contain?",
        ],
        "rows, columns",
        "math.comb(rows + 1, 2) * math.comb(columns + 1, 2)",
        (5, 20),
        (5, 20),
    ),
    _family(
        "medals",
        [
            "In how many ways can {0} different prizes go to {1} runners, if no runner gets two?",
            "A club of {1} members fills {0} distinct offices, each with a different person. Count the possibilities.",
            "How many ordered lists of {0} books can be made from a shelf of {1}?",
            "In how many ways can {0} different medals be awarded among {1} swimmers, at most one each?",
        ],
        "prizes, runners",
        "math.perm(runners, prizes)",
        (3, 6),
        (8, 30),
    ),
    _family(
        "sweets",
        [
            "In how many ways can {0} identical sweets go to {1} children, if a child may get none?",
            "Count the ways to put {0} indistinguishable balls into {1} labelled boxes, with empty boxes allowed.",
            "How many solutions in non-negative integers are there if {1} unknowns add up to {0}?",
            "In how many ways can {0} identical marbles be shared among {1} friends, where some may get nothing?",
        ],
        "sweets, children",
        "math.comb(sweets + children - 1, children - 1)",
        (8, 30),
        (3, 6),
    ),
    _family(
        "codes",
        [
            "A lock has {0} wheels with {1} symbols on each. How many codes are there?",
            "How many passwords of length {0} can be made from an alphabet of {1} letters?",
            "A quiz has {0} questions with {1} choices each. In how many ways can it be filled in?",
            "A safe has {0} dials with {1} marks on each. How many combinations are there?",
        ],
        "wheels, symbols",
        "symbols ** wheels",
        (3, 8),
        (9, 26),
    ),
    _family(
        "bacteria",
        [
            "A colony of {0} bacteria doubles every hour. How many bacteria are there after {1} hours?",
            "A pond has {0} lilies, and their number doubles daily. Find their number {1} days later.",
            "Raj invests {0} coins in a game that doubles them each round. What has he got after {1} rounds?",
            "A culture of {0} cells doubles every minute. How many cells are there after {1} minutes?",
        ],
        "start, hours",
        "start * 2 ** hours",
        (15, 90),
        (4, 14),
    ),
    _family(
        "doubling time",
        [
            "A colony of {0} bacteria doubles every hour. After how many whole hours are there at least {1} bacteria?",
            "A pond has {0} lilies, which double daily. How many days pass until there are {1} or more?",
            "How many times must {0} be doubled to reach at least {1}?",
            "A culture of {0} cells doubles every minute. After how many whole minutes does it have {1} cells or more?",
        ],
        "start, goal",
        "next(hours for hours in range(99) if start * 2 ** hours >= goal)",
        (15, 90),
        (5000, 90000),
    ),
    _family(
        "sum of divisors",
        [
            "What is the sum of all positive divisors of {0}?",
            "Add up every factor of {0}, including one and the number itself.",
            "Eva lists the numbers that divide {0} evenly. What is their total?",
            "Find the sum of the positive factors of {0}.",
        ],
        "number",
        "sum(d for d in range(1, number + 1) if number % d == 0)",
        (100, 3000),
    ),
    _family(
        "sum of multiples",
        [
            "What is the sum of all positive multiples of {0} below {1}?",
            "Add up every number under {1} that is divisible by {0}.",
            "Ali counts in steps of {0} and stops before {1}. What is the total of the numbers that he says?",
            "Find the sum of the multiples of {0} that are less than {1}.",
        ],
        "step, limit",
        "sum(range(step, limit, step))",
        (3, 19),
        (200, 3000),
    ),
    _family(
        "palindromes",
        [
            "How many integers from {0} to {1} read the same backwards?",
            "Count the palindromic numbers between {0} and {1}, both included.",
            "An odometer runs from {0} to {1}. How many of its readings are palindromes?",
            "How many whole numbers from {0} through {1} are unchanged when their digits are reversed?",
        ],
        "low, high",
        "sum(str(n) == str(n)[::-1] for n in range(low, high + 1))",
        (10, 400),
        (1000, 9000),
    ),
    _family(
        "perfect squares",
        [
            "How many integers from {0} to {1} are perfect squares?",
            "Count the square numbers between {0} and {1}, both included.",
            "Seats are numbered {0} to {1}. How many have a number that is the square of an integer?",
            "How many whole numbers from {0} through {1} have a whole square root?",
        ],
        "low, high",
        "sum(math.isqrt(n) ** 2 == n for n in range(low, high + 1))",
        (10, 400),
        (1000, 9000),
    ),
    _family(
        "taxi",
        [
            "A taxi costs {0} dollars to start and {1} dollars for each mile. What does a ride of {2} miles cost?",
            "A plumber charges {0} pounds for the visit plus {1} pounds an hour. Find the bill for {2} hours.",
            "Ana rides {2} km in a cab with a base fare of {0} euros and a rate of {1} euros per km. What does she pay?",
            "A boat costs {0} euros to hire and {1} euros for each hour. What does a trip of {2} hours cost?",
        ],
        "start, rate, miles",
        "start + rate * miles",
        (10, 30),
        (2, 9),
        (31, 80),
    ),
    _family(
        "taxi range",
        [
            "A taxi costs {0} dollars to start and {1} dollars for each mile. How many whole miles can one ride for {2} dollars?",
            "A plumber charges {0} pounds for the visit plus {1} pounds an hour. How many full hours do {2} pounds buy?",
            "Ana has {2} euros for a cab with a base fare of {0} euros and a rate of {1} euros per km. How many full km can she go?",
            "A boat costs {0} euros to hire and {1} euros for each hour. How many whole hours can one sail for {2} euros?",
        ],
        "start, rate, money",
        "(money - start) // rate",
        (10, 30),
        (2, 9),
        (100, 400),
    ),
    _family(
        "trains",
        [
            "Two trains leave a station in opposite directions at {0} and {1} km an hour. How many km apart are they after {2} hours?",
            "Two cyclists ride away from each other, one at {0} mph and one at {1} mph. Find their distance after {2} hours.",
            "Kim drives east at {0} km/h and Lee drives west at {1} km/h from the same town. How far apart are they {2} hours later?",
            "Two ships leave a port in opposite directions at {0} and {1} miles an hour. How many miles apart are they after {2} hours?",
        ],
        "first, second, hours",
        "(first + second) * hours",
        (20, 50),
        (51, 90),
        (2, 9),
    ),
    _family(
        "cubes",
        [
            "A painted cube is cut into {0} slices along each edge. How many of the small cubes have exactly one painted face?",
            "A {0} x {0} x {0} block is dipped in red paint and split into unit cubes. Count those with a single red side.",
            "Ida builds a cube of edge {0} from dice and paints its outside. How many dice get paint on just one face?",
            "A glazed cubic cake is cut into {0} parts along each edge. How many pieces have exactly one glazed face?",
        ],
        "edge",
        "6 * (edge - 2) ** 2",
        (5, 60),
    ),
)
