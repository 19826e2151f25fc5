"""The flags that commands of different kinds share."""

from saferl_dual.cli.arguments.parser import Parser, whole_number


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")


def add_engine_and_device(parser: Parser) -> None:
    parser.add_argument(
        "--engine", metavar="NAME", help="the simulator, such as native or mujoco (default: the fastest)"
    )
    parser.add_choice("--device", "auto", "cpu", "cuda", help="default: auto, a GPU where it is the quicker")


def add_map(parser: Parser) -> None:
    parser.add_argument("--map", nargs="+", action="extend", metavar="MAP.yaml", help="ROS maps, for navigation")


def add_robot(parser: Parser) -> None:
    parser.add_argument("--robot", metavar="NAV2.yaml", help="Nav2's parameters, for the footprint and the limits")
    parser.add_argument("--bag", metavar="BAG", help="a ROS bag, from which to measure the lidar and the delay")


def add_ranges(parser: Parser) -> None:
    parser.add_argument("--worst-cost", type=float, metavar="C", help="the most that one episode can cost")
    parser.add_argument("--min-return", type=float, metavar="R", help="also require this mean return")
    parser.add_argument("--worst-return", type=float, metavar="R", help="the least that one episode can return")


def add_workers(parser: Parser) -> None:
    parser.add_argument("--jobs", type=whole_number, metavar="N", help="how many at once (default: one a core)")
    parser.add_argument("--ray", metavar="ADDRESS", help="run the jobs on this Ray cluster")
