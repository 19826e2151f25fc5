"""Between a ROS robot and this library: its parameters and its bags come in, and a package goes out."""
