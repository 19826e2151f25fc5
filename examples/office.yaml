image: office.png
mode: trinary
resolution: 0.05
origin: [-7.0, -4.5, 0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
